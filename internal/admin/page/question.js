// The dialog that asks before something that cannot be undone. Cancel has the focus, and Escape cancels too.
import {$, lineList, put} from "./dom.js";

const dialog = $("#question");
const showLines = lineList($(".lines", dialog));
$(".no", dialog).addEventListener("click", () => dialog.close());
$(".yes", dialog).addEventListener("click", () => dialog.close("yes"));

// ask resolves to true if the user agrees.
export function ask({title, lines, yes}) {
  put($("h2", dialog), title);
  showLines(lines);
  put($(".yes", dialog), yes);

  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), {once: true}));
}
