// The panel of dead letters, grouped by reason. Reading them takes a scan of their table, so that
// happens when the panel is opened, on request, and after a replay or a restart, but never on a refresh.
import {get, getSlowly} from "./api.js";
import {$, fromTemplate, keepingPlace, lineList, put} from "./dom.js";
import {letterItem, recentItem} from "./letter.js";
import {replayBox} from "./replay.js";
import {counted, moment, timeOf, whole} from "./words.js";

export const lettersPanel = {
  name: "letters",
  title: () => "Dead letters",
  make(page) {
    const node = document.createElement("div");
    let view, madeFor;
    return {node, show(m) {
      // What another process, or another token, has shown does not stay.
      const {instances: [self], permit} = page.overview;
      const era = `${self.started} ${permit.allowed}`;
      if (era !== madeFor) {
        madeFor = era;
        view = lettersView(page, m.name);
        node.replaceChildren(view.node);
      }
      view.show(m);
    }};
  },
};

function lettersView(page, name) {
  const node = fromTemplate("#letters");
  const showNotes = lineList($(".notes", node));
  const replay = replayBox(page, name, read);
  $(".groups", node).before(replay.node);

  // reading is the latest read: its reasons or its error, its time, and each instance's count of dead letters by then.
  let mapping, reading = null, reads = 0;

  async function read() {
    const turn = ++reads, next = {at: timeOf(page.overview), countsBefore: countsOf(mapping, page.overview), recent: []};
    put($(".count", node), "Reading the dead-letter table…");
    try {
      next.reasons = await getSlowly("api/dead-letters/reasons", {mapping: name});
    } catch (error) {
      next.error = error;
    }
    if (!next.reasons || next.reasons.topic || next.reasons.denied) {
      next.recent = await get("api/dead-letters", {mapping: name}).catch(() => []);
    }
    if (turn !== reads) return;

    reading = next;
    keepingPlace(drawReading);
  }

  function drawReading() {
    const {reasons, recent, at} = reading;
    const isCounted = reasons && !reasons.denied;
    put($(".count", node), isCounted ? `${reasons.total === 0 ? "No dead letters" : counted(reasons.total, "dead letter")} in ${reasons.table}, at ${at}.` : "");
    $(".dry", node).hidden = $(".replay", node).hidden = !(reasons?.total > 0);
    showNotes(notesOn(reading, countsOf(mapping, page.overview)));

    const groups = [...reasons?.groups ?? []];
    if (reasons?.others > 0) groups.push({id: "", count: reasons.total, kind: `All of them, with ${whole(reasons.others)} whose reasons are not listed`});
    $(".groups", node).replaceChildren(...groups.map(group => groupItem(name, group, replay)));
    $(".recent", node).replaceChildren(...recent.map(recentItem));
  }

  const all = () => ({id: "", count: reading.reasons.total});
  $(".read", node).addEventListener("click", read);
  $(".dry", node).addEventListener("click", () => replay.dryRun(all()));
  $(".replay", node).addEventListener("click", () => replay.start(all()));

  return {node, show(m) {
    mapping = m;
    const {permit} = page.overview;
    $(".bar", node).hidden = !permit.allowed;
    if (!permit.allowed) return showNotes([{tone: "plain", text: `Dead letters are not shown: ${permit.reason}.`}]);

    if (reads === 0) read();
    if (reading) showNotes(notesOn(reading, countsOf(m, page.overview)));
    replay.show(m);
  }};
}

// countsOf has a mapping's dead letters by the start of the instance that has counted them.
const countsOf = (m, {instances}) => new Map(m.shares.map(share => [instances[share.instance].started, share.dead_letters]));

function notesOn({reasons, error, recent, countsBefore}, counts) {
  // Of an instance that was away at the time of the read, nobody knows which letters are new.
  const since = [...counts].reduce((sum, [started, count]) => sum + count - (countsBefore.get(started) ?? count), 0);
  return [
    error && {key: "error", tone: "bad", title: "The dead-letter table could not be read:", text: error.message},
    reasons?.topic && {
      key: "topic", tone: "plain",
      text: `This mapping sends its dead letters to the topic ${reasons.topic}, so they cannot be listed or replayed here. The table has only those that the topic can never take.`,
    },
    reasons?.denied && {
      key: "denied", tone: "warn",
      text: `ClickHouse does not let sink read ${reasons.table}. To list and replay dead letters, its user needs GRANT SELECT ON ${reasons.table}.\n${reasons.denied}`,
    },
    since > 0 && {key: "since", tone: "warn", text: `${counted(since, "more dead letter")} since this was read.`},
    recent.length > 0 && {key: "recent", text: "These are the last that this instance has seen since its start:"},
  ].filter(Boolean);
}

function groupItem(mapping, group, replay) {
  const node = fromTemplate("#group");
  const opener = $(".open", node), members = $(".members", node), next = $(".next", node), progress = $(".progress", node);
  put($(".size", node), whole(group.count));
  put($(".kind", node), group.kind);
  if (group.first) put($("small", node), [...new Set([moment(group.first), moment(group.last)])].join(" to "));
  let after = "", isLoading = false;

  async function loadPage() {
    if (isLoading) return;
    isLoading = true;
    put(progress, "Reading…");
    try {
      const {letters, more} = await getSlowly("api/dead-letters/list", {mapping, group: group.id, after});
      after = letters.at(-1)?.id ?? after;
      $("ol", node).append(...letters.map(letter => letterItem(mapping, letter)));
      next.hidden = !more;

      const shown = $("ol", node).children.length;
      put(progress, more ? `The first ${whole(shown)} are shown, by position.` : shown === 0 ? "They are gone. Read the table again." : "");
    } catch (error) {
      next.hidden = false;
      put(progress, `They could not be read: ${error.message}`);
    }
    isLoading = false;
  }

  opener.addEventListener("click", () => {
    members.hidden = !members.hidden;
    opener.ariaExpanded = String(!members.hidden);
    put(opener, members.hidden ? "Show" : "Hide");
    if (!members.hidden && !after) loadPage();
  });
  next.addEventListener("click", loadPage);
  $(".dry", node).addEventListener("click", () => replay.dryRun(group));
  $(".replay", node).addEventListener("click", () => replay.start(group));
  return node;
}
