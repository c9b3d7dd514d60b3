// The panel with each table of a mapping with table_from_topic. It asks for them only while it is open.
import {get} from "./api.js";
import {button, element, keepingPlace, lineList, put} from "./dom.js";
import {grid} from "./grid.js";
import {standingOf} from "./states.js";
import {bounded, counted, whole} from "./words.js";

const tablesAtOnce = 50;

export const tablesPanel = {
  name: "tables",
  title: m => m.table_count > 0 ? counted(m.table_count, "table") : "",
  make(page) {
    const table = grid({"Table": "", "State": "state", "Messages": "figure", "Rows": "figure", "Dead letters": "figure", "Behind": "figure"});
    const box = Object.assign(element("input"), {type: "search", placeholder: "Find a table", ariaLabel: "Find a table"});
    const problems = element("ul", "", "lines"), note = element("small");
    const showProblems = lineList(problems);
    const more = button(`Show ${tablesAtOnce} more`, "more", () => {
      limit += tablesAtOnce;
      load();
    });
    more.hidden = true;
    const node = element("div", "", "tables");
    node.append(box, problems, table.node, note, more);

    let name, loadedFor, limit = tablesAtOnce, asked = 0, answered = 0;

    async function load() {
      const turn = ++asked, find = box.value.trim();
      try {
        const answer = await get("api/instances/tables", {mapping: name, find, limit});
        if (turn === asked) keepingPlace(() => draw(answer, find));
      } catch (error) {
        if (turn === asked) showProblems([{tone: "bad", title: "The tables could not be read:", text: error.message}]);
      }
      answered = Math.max(answered, turn);
    }

    function draw({count, tables, missing = []}, find) {
      showProblems(missing.map(text => ({tone: "warn", title: "Not in these sums:", text})));
      table.show(tables.map(rowOf));
      more.hidden = tables.length >= count || tables.length < limit;
      if (count === 0) put(note, find ? `No table matches “${find}”.` : "There is no table yet.");
      else put(note, tables.length < count ? `The first ${whole(tables.length)} of ${whole(count)} are shown, those in trouble first.` : "");
    }

    box.addEventListener("input", load);
    return {node, show(m, words) {
      // A search of the page that has found one of the tables goes on in here.
      if (!name) box.value = words.find(word => isOnlyInSome(m.table_names ?? [], word)) ?? "";
      name = m.name;
      box.hidden = m.table_count <= 10 && !box.value && document.activeElement !== box;

      if (loadedFor !== page.overview && answered === asked) {
        loadedFor = page.overview;
        load();
      }
    }};
  },
};

function isOnlyInSome(names, word) {
  const having = names.filter(name => name.toLowerCase().includes(word)).length;
  return having > 0 && having < names.length;
}

function rowOf(t) {
  const {label, tone} = standingOf(t);
  return {
    key: t.table, tone, note: t.reason ? `${t.cause}: ${t.reason}` : "",
    cells: [t.table, label, whole(t.messages), whole(t.rows), whole(t.dead_letters), bounded(t.lag_messages, t.lag_unknown)],
  };
}
