// The dialog that asks before something that cannot be undone. Cancel has the focus, and Escape cancels too.
import {$, lineList, put} from "./dom.js";

const dialog = $("#question");
const showLines = lineList($(".lines", dialog));
let settle;

function answer(agrees) {
  dialog.close();
  settle(agrees);
}

$(".no", dialog).addEventListener("click", () => answer(false));
$(".yes", dialog).addEventListener("click", () => answer(true));
// This event is for Escape. It comes late, when the next question may be open already.
dialog.addEventListener("close", () => dialog.open || settle(false));

// ask resolves to true if the user agrees.
export function ask({title, lines, yes}) {
  put($("h2", dialog), title);
  showLines(lines);
  put($(".yes", dialog), yes);

  dialog.showModal();
  return new Promise(resolve => settle = resolve);
}
