// One mapping's card, with the tabs of its panels.
import {controls} from "./controls.js";
import {$, button, element, fromTemplate, keyedList, lineList, put} from "./dom.js";
import {grid} from "./grid.js";
import {sharesPanel} from "./instances.js";
import {lettersPanel} from "./letters.js";
import {plotLag, plotRate} from "./plot.js";
import {reasonsOf} from "./reasons.js";
import {standingOf, standingOfSum} from "./states.js";
import {tablesPanel} from "./tables.js";
import {bounded, counted, listed, whole} from "./words.js";

// A panel has a title, which is empty where a mapping has no use for it. make returns {node, show(mapping, words)}.
const partitionsPanel = {
  name: "partitions",
  title: m => counted(m.partition_count, "partition"),
  make() {
    const table = grid({Topic: "", Partition: "figure", Confirmed: "figure", Behind: "figure"});
    const node = element("div", "", "partitions"), note = element("small");
    node.append(table.node, note);
    return {node, show(m) {
      table.show(m.partitions.map(p => (
        {key: `${p.topic}\n${p.partition}`, cells: [p.topic, p.partition, String(p.confirmed), bounded(p.lag_messages, p.lag_unknown)]}
      )));
      put(note, m.partitions.length < m.partition_count ? `The ${m.partitions.length} furthest behind are listed.` : "");
    }};
  },
};

const panels = [lettersPanel, tablesPanel, partitionsPanel, sharesPanel];

export function card(page) {
  const node = fromTemplate("#card");
  $("h2", node).tabIndex = -1;
  const showReasons = lineList($(".reasons", node));
  const showCounts = keyedList($("dl", node), countLine);
  const showControls = controls(page, node);
  const showPanels = tabs(page, node);

  return {node, show({mapping: m, words}) {
    const standing = standingOfSum(m);
    node.className = standing.tone;
    put($("h2", node), m.name);
    put($(".state", node), standing.label);
    put($(".remarks", node), remarksOn(m, standing));
    put($(".route", node), `${m.topic_pattern ?? listed(m.topics ?? [])} → ${m.table} · ${m.delivery}`);

    showReasons(reasonsOf(m, page.overview.instances));
    plotRate($(".rate", node), m);
    plotLag($(".lag", node), m);
    showCounts(countsOf(m));
    showControls(m);
    showPanels(m, words);
  }};
}

function remarksOn(m, standing) {
  const alike = m.shares.filter(share => standingOf(share) === standing).length;
  return [
    alike < m.shares.length && `on ${alike} of ${m.shares.length} instances`,
    m.rate_limited && "held back by rate_limit",
    m.shares.some(share => share.replaying) && "replaying dead letters",
  ].filter(Boolean).join(" · ");
}

function countsOf(m) {
  const always = [["Rows", m.rows], ["Dead letters", m.dead_letters, m.refusing]];
  const rare = [
    ["Filtered", m.filtered_messages], ["Retries", m.retries], ["Lost", m.lost_messages, true],
    ["Dropped", m.dropped_messages, true], ["Offset resets", m.offset_resets, true], ["Possible duplicates", m.possible_duplicates, true],
  ];
  return [...always, ...rare.filter(([, count]) => count > 0)].map(([key, count, isAlarming]) => ({key, count, isAlarming}));
}

function countLine({key}) {
  const node = element("div"), figure = element("dd");
  node.append(element("dt", key), figure);
  return {node, show({count, isAlarming}) {
    node.className = isAlarming ? "alarm" : "";
    put(figure, whole(count));
  }};
}

// One panel is open at a time. It is made when it is opened, so a closed one asks for nothing.
function tabs(page, within) {
  const holder = $(".panel", within);
  let open = null, latest;

  const showTabs = keyedList($(".tabs", within), ({key: panel}) => {
    const node = button("", `to-${panel.name}`, () => {
      setOpen(open?.panel === panel ? null : panel);
      show(...latest);
    });
    return {node, show({title}) {
      node.ariaExpanded = String(open?.panel === panel);
      put(node, title);
    }};
  });

  function setOpen(panel) {
    open = panel && {panel, ...panel.make(page)};
    holder.hidden = !open;
    holder.replaceChildren(...open ? [open.node] : []);
  }

  function show(m, words) {
    latest = [m, words];
    const offered = panels.map(panel => ({key: panel, title: panel.title(m, page.overview)})).filter(({title}) => title);
    if (open && !offered.some(({key}) => key === open.panel)) setOpen(null);
    showTabs(offered);
    open?.show(m, words);
  }
  return show;
}
