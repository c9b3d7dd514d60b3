// The token of http.token: its form, and its place in the tab's session storage.
import {$, put, putOrHide} from "./dom.js";

const longest = 4096;
let token = "";

export const storedToken = () => token;

// flawOf says why a header cannot carry a token, or is empty.
function flawOf(text) {
  if (text.length > longest) return `That is no token: it has more than ${longest} characters.`;
  const characters = [...text];
  const at = characters.findIndex(character => character < " " || character > "~");
  if (at < 0) return "";

  const code = characters[at].codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const what = /[‘’‚“”„]/.test(characters[at]) ? "a curly quote" : "not plain ASCII";
  return `Character ${at + 1} of the token is ${what} (U+${code}), which a browser cannot send. It may have come from copying; type the token instead.`;
}

// Where a browser denies the storage, the token lasts until the page is reloaded.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function store(text) {
  token = text;
  withStorage(storage => text ? storage.setItem("token", text) : storage.removeItem("token"));
}

// accept stores a token unless it has a flaw, which it then explains.
function accept(text) {
  const flaw = flawOf(text);
  putOrHide($("#token-problem"), flaw);
  store(flaw ? "" : text);
  return !flaw;
}

export function dropToken(why) {
  if (!token) return;
  store("");
  putOrHide($("#token-problem"), why);
}

export function askForToken() {
  $("#token").focus();
}

export function showPermit(permit) {
  const needsToken = permit.token === "missing" || permit.token === "wrong";
  $("#unlock").hidden = !needsToken;
  $("#forget").hidden = permit.token !== "accepted" || !token;
  $("#read-only").hidden = permit.allowed || needsToken;
  put($("#read-only"), `This page cannot pause, resume or show messages: ${permit.reason}.`);
}

// watchTokenForm also takes up the token that the tab has kept.
export function watchTokenForm(onChange) {
  accept(withStorage(storage => storage.getItem("token")) ?? "");

  $("#unlock").addEventListener("submit", event => {
    event.preventDefault();
    if (!accept($("#token").value.trim())) return;
    $("#token").value = "";
    onChange();
  });
  $("#forget").addEventListener("click", () => {
    store("");
    onChange();
  });
}
