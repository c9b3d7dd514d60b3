// A table whose rows are kept from one refresh to the next.
import {element, keyedList, put} from "./dom.js";

// columns maps each heading to the class of its cells. A row is {key, tone, cells, note}, and its note gets a line of its own.
export function grid(columns) {
  const headings = Object.keys(columns);
  const node = element("table", "", headings.length > 4 ? "wide" : "");
  const showBodies = keyedList(node, item => item.isHead ? head(columns) : row(columns));
  return {node, show: rows => showBodies([{key: null, isHead: true}, ...rows])};
}

function head(columns) {
  const node = element("thead");
  node.insertRow().append(...Object.entries(columns).map(([heading, className]) => element("th", heading, className === "figure" ? className : "")));
  return {node, show() {}};
}

function row(columns) {
  const node = element("tbody");
  const cells = Object.entries(columns).map(([heading, className]) => {
    const cell = element("td", "", className);
    cell.dataset.heading = heading;
    return cell;
  });
  node.insertRow().append(...cells);

  const noteRow = Object.assign(node.insertRow(), {className: "note"});
  const note = Object.assign(noteRow.insertCell(), {colSpan: cells.length});
  return {node, show(item) {
    node.className = item.tone ?? "";
    cells.forEach((cell, i) => put(cell, item.cells[i] ?? ""));
    noteRow.hidden = !item.note;
    put(note, item.note ?? "");
  }};
}
