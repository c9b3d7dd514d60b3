// Starting a replay of dead letters, and following it. The daemon runs it, so it outlasts the page.
import {get, post} from "./api.js";
import {$, fromTemplate, keepingPlace, lineList, put} from "./dom.js";
import {ask} from "./question.js";
import {counted, moment, whole} from "./words.js";

const pollEvery = 500;

// onWritten is called when a replay that was no dry run has ended.
export function replayBox(page, mapping, onWritten) {
  const node = fromTemplate("#replay");
  const showLines = lineList($(".lines", node));
  // shown is the replay on show. refusal is why the last request has failed, and stays until the next.
  let shown = null, refusal = "", timer, asked = 0;

  // before is the replay that has been running, if any.
  function take(replay, before = shown?.running && shown) {
    shown = replay.mapping === mapping ? replay : null;
    keepingPlace(draw);

    clearTimeout(timer);
    if (shown?.running) timer = setTimeout(poll, pollEvery);

    const hasEnded = before && !(replay.started === before.started && replay.running);
    if (hasEnded) page.refresh();
    if (hasEnded && !before.dry_run) onWritten();
  }

  async function poll() {
    const turn = ++asked;
    try {
      const replay = await get("api/dead-letters/replay");
      if (turn === asked && node.isConnected) take(replay);
    } catch {
      // The page's notice says that sink is away.
      if (shown?.running && node.isConnected) timer = setTimeout(poll, 4 * pollEvery);
    }
  }

  async function send(route, query) {
    refusal = "";
    try {
      const replay = await post(route, query);
      asked++; // an answer to an earlier poll is out of date
      take(replay, replay);
    } catch (error) {
      refusal = error.message;
      draw();
    }
    node.focus();
  }

  function draw() {
    node.hidden = !shown && !refusal;
    node.className = `replaying reason ${refusal ? "bad" : toneOf(shown)}`;
    put($("p", node), shown ? headlineOf(shown) : "");
    put($("small", node), shown ? `Started at ${moment(shown.started)}, for ${shown.group ? `the reason “${shown.kind ?? "…"}”` : "all reasons"}.` : "");
    showLines([refusal && {title: "Refused:", text: refusal}, ...shown ? linesOf(shown) : []].filter(Boolean));

    $(".stop", node).hidden = !shown?.running || Boolean(shown.stopped);
    const bar = $("progress", node);
    bar.hidden = !shown?.running;
    if (shown?.total > 0) bar.value = (shown.replayed + shown.failed) / shown.total;
    else bar.removeAttribute("value");
  }

  const begin = (group, isDry) => send("api/dead-letters/replay", {mapping, group: group.id, dry_run: isDry});
  $(".stop", node).addEventListener("click", () => send("api/dead-letters/replay/stop"));

  return {
    node,
    dryRun: group => begin(group, true),
    async start(group) {
      if (await ask(questionFor(mapping, group))) await begin(group, false);
    },
    // A replay may have been started from another tab.
    show(m) {
      const runsHere = m.shares.some(share => share.replaying && page.overview.instances[share.instance].self);
      if (asked === 0 || runsHere && !shown?.running) poll();
    },
  };
}

function questionFor(mapping, group) {
  return {
    title: `Replay ${counted(group.count, "dead letter")} of ${mapping}?`,
    lines: [
      {tone: "plain", text: group.id ? group.kind : "All reasons"},
      {text: "They go through today’s mapping, and their rows are written to ClickHouse. That includes any that have come since the table was read."},
      {text: "Those that still fail stay, with their new reason. A dry run shows beforehand how many that would be."},
    ],
    yes: "Replay them",
  };
}

function toneOf(replay) {
  if (!replay || replay.running) return "plain";
  if (replay.error) return replay.stopped ? "warn" : "bad";
  return replay.failed > 0 ? "warn" : "good";
}

function headlineOf({dry_run, running, total, replayed, failed, error}) {
  const name = dry_run ? "Dry run" : "Replay";
  if (running) return total > 0 ? `${name}: ${whole(replayed + failed)} of ${whole(total)} done…` : `${name}: reading the table…`;

  const results = dry_run ?
    `${whole(replayed)} would be replayed, ${whole(failed)} would still fail. Nothing was written.` :
    `${whole(replayed)} replayed, ${whole(failed)} still ${failed === 1 ? "fails" : "fail"}.`;
  return `${name} of ${counted(total, "dead letter")}${error ? ", ended early" : ""}: ${results}`;
}

function linesOf({running, stopped, error, reasons = {}}) {
  return [
    stopped && {title: running ? "Stopping after this batch:" : "Stopped:", text: `${stopped}. Run it again to go on.`},
    error && error !== "context canceled" && {title: "Error:", text: error},
    ...Object.entries(reasons).sort(([, a], [, b]) => b - a).map(([reason, count]) => ({title: whole(count), text: reason})),
  ];
}
