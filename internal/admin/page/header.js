// The title, the counts of mappings by their standing, and the notice that stays in view.
import {$, element, keyedList, put, putOrHide} from "./dom.js";
import {standingOfSum, tally} from "./states.js";
import {counted, nameOf, span, timeOf, whole} from "./words.js";

// A count with onClick is a button.
const showCounts = keyedList($("#summary"), ({onClick}) => {
  const node = element(onClick ? "button" : "span");
  node.onclick = onClick ?? null;
  return {node, show({text, tone}) {
    node.className = tone;
    put(node, text);
  }};
});

// search is called with the label of a count that has been clicked.
export function showHeader({overview, away}, search) {
  const counts = away ? [{key: "away", text: "does not answer", tone: "bad"}] : countsOf(overview, search);
  showCounts(counts);
  document.title = `sink: ${counts.map(count => count.text).join(", ")}`;
  document.body.classList.toggle("away", Boolean(away));

  const self = overview?.instances[0];
  put($("#about"), away ? "" : `${self.version} · up ${span(self.uptime_seconds)}`);
  putOrHide($("#notice"), away ? awayNotice(overview, away) : reloadNotice(overview));
}

function countsOf(overview, search) {
  const counts = tally(overview.mappings.map(standingOfSum)).map(({label, tone, count}) => (
    {key: label, text: `${whole(count)} ${label}`, tone, onClick: () => search(`is:${label.replace(" ", "-")}`)}
  ));
  const silent = overview.instances.filter(instance => instance.error).length;
  if (silent > 0) counts.unshift({key: "silent", text: `${counted(silent, "instance")} not answering`, tone: "bad"});
  return counts;
}

function awayNotice(overview, error) {
  const notice = `sink does not answer: ${error.message}.`;
  return overview ? `${notice} What is below is from ${timeOf(overview)}.` : notice;
}

// Instances that share a file share its mistake, which is told once.
function reloadNotice({instances}) {
  const troubled = Map.groupBy(instances.filter(instance => instance.reloads.error), ({reloads}) => (
    reloads.source_stopped ? reloads.error : `The configuration file is refused, and the one before it is in force:\n${reloads.error}`
  ));
  return [...troubled].map(([text, where]) => instances.length > 1 ? `On ${where.map(nameOf).join(", ")}: ${text}` : text).join("\n");
}
