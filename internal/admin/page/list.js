// The list of mappings: their order, the search, and how many are on show.
import {card} from "./card.js";
import {$, keepingPlace, keyedList, put} from "./dom.js";
import {standingOf, standingOfSum} from "./states.js";
import {counted, whole} from "./words.js";

const cardsAtOnce = 100;

export function mappingList(page) {
  const box = $("#search");
  const showCards = keyedList($("#mappings"), () => card(page));
  let most = cardsAtOnce;

  function show() {
    if (!page.overview) return;
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const all = page.overview.mappings;

    // The sort is stable, so those of one rank keep the file's order.
    const found = all.filter(m => matches(m, words)).sort((a, b) => standingOfSum(a).rank - standingOfSum(b).rank);
    showCards(found.slice(0, most).map(m => ({key: m.name, mapping: m, words})));

    const hidden = found.length - most;
    $("#more").hidden = hidden <= 0;
    put($("#more"), `Show ${whole(Math.min(hidden, cardsAtOnce))} more`);
    $("#clear").hidden = words.length === 0;
    put($("#found"), footnote(all.length, found.length, most, box.value.trim()));
  }

  function search(text) {
    box.value = text;
    most = cardsAtOnce;
    keepingPlace(show);
  }

  box.addEventListener("input", () => {
    most = cardsAtOnce;
    keepingPlace(show);
  });
  $("#clear").addEventListener("click", () => {
    search("");
    box.focus();
  });
  $("#more").addEventListener("click", () => {
    most += cardsAtOnce;
    show();
    $("h2", $("#mappings").children[most - cardsAtOnce]).focus();
  });
  return {show, search};
}

function footnote(total, found, most, searched) {
  if (found === 0) return searched ? `No mapping, topic, table or state matches “${searched}”.` : "";
  if (found > most) return `The first ${whole(most)} of ${counted(found, searched ? "matching mapping" : "mapping")} are shown.`;
  return searched ? `${whole(found)} of ${counted(total, "mapping")} found.` : "";
}

// Each word must be somewhere in what a mapping is known by. One like is:stalled must be its standing.
function matches(m, words) {
  if (words.length === 0) return true;
  const text = [
    m.name, m.source, m.group, m.topic_pattern, m.table, m.topics, m.matched_topics, m.table_names, m.partitions.map(p => p.topic),
    m.shares.flatMap(share => [share.state, share.cause, standingOf(share).label, ...(share.troubled_tables ?? []).map(t => t.table)]),
    m.refusing ? "refusing" : "", m.rate_limited ? "rate limited rate_limit" : "",
  ].flat().join("\n").toLowerCase();
  const standing = `is:${standingOfSum(m).label.replace(" ", "-")}`;
  return words.every(word => word === standing || text.includes(word));
}
