// One dead letter, with a word on whatever is cut or is not text.
import {getSlowly} from "./api.js";
import {button, element, put} from "./dom.js";
import {counted, moment, whole} from "./words.js";

// api/dead-letters has so many bytes of a message.
const excerptBytes = 300;

const placeOf = letter => `${moment(letter.time)} · ${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`;

const reasonLine = (column, reason) => element("p", column ? `column ${column}: ${reason}` : reason);

export function letterItem(mapping, letter) {
  const node = element("li", "", "letter"), problem = element("small");
  const parts = [letter.reason, letter.key, letter.value, ...letter.headers.flatMap(header => [header.name, header.value])];
  const isCut = parts.some(part => part.cut) || letter.headers.length < letter.header_count;

  async function withWhole(use) {
    put(problem, isCut ? "Reading…" : "");
    try {
      use(isCut ? await getSlowly("api/dead-letters/letter", {mapping, id: letter.id}) : letter);
      put(problem, "");
    } catch (error) {
      put(problem, `It could not be read: ${error.message}`);
    }
  }

  function showWhole(all) {
    const item = Object.assign(letterItem(mapping, all), {tabIndex: -1});
    node.replaceWith(item);
    item.focus({preventScroll: true});
  }

  const buttons = element("span", "", "buttons");
  if (isCut) buttons.append(button("Show all of it", "whole quiet", () => withWhole(showWhole)));
  if (letter.value.size > 0) buttons.append(button("Save the message", "save quiet", () => withWhole(save)));
  const bar = element("div", "", "bar");
  bar.append(element("small", placeOf(letter)), buttons);

  node.append(bar, problem, reasonLine(letter.column, textOf(letter.reason)), ...contentOf(letter));
  return node;
}

function contentOf({position_only, key, value, headers, header_count}) {
  if (position_only) return [element("small", "Only its position is kept, under dead_letters.keep: position. A replay fetches the message from the broker.")];

  const nodes = [];
  if (key.size > 0) nodes.push(...block(`Key, ${sizeOf(key)}`, textOf(key)));
  if (header_count > 0) {
    const shown = headers.length < header_count ? `, of which the first ${headers.length} are shown` : "";
    nodes.push(...block(counted(header_count, "header") + shown, headers.map(header => `${textOf(header.name)}: ${textOf(header.value)}`).join("\n")));
  }
  nodes.push(...value.size > 0 ? block(`Message, ${sizeOf(value)}`, textOf(value)) : [element("small", "The message is empty.")]);
  return nodes;
}

const block = (caption, text) => [element("small", caption), element("pre", text)];

function sizeOf(content) {
  const cut = content.cut ? `, cut after ${whole(bytesOf(content).length)}` : "";
  return counted(content.size, "byte") + cut + (content.base64 ? "; not UTF-8, so bytes are written like \\xff" : "");
}

function bytesOf({text = "", base64}) {
  return base64 ? Uint8Array.from(atob(base64), character => character.charCodeAt(0)) : new TextEncoder().encode(text);
}

const hex = (character, digits) => character.codePointAt(0).toString(16).padStart(digits, "0");

// Control characters, and those that would hide or reorder the text around them, are written out.
const visible = text => text.replace(/[^\P{Cc}\n\t]|[\u200b\u202a-\u202e\u2066-\u2069\ufeff]/gu, character => `\\u${hex(character, 4)}`);

function textOf({text = "", base64, cut}) {
  const shown = base64 ? atob(base64).replace(/[^ -[\]-~]/g, byte => `\\x${hex(byte, 2)}`) : visible(text);
  return cut ? `${shown}…` : shown;
}

function save(letter) {
  const address = URL.createObjectURL(new Blob([bytesOf(letter.value)], {type: "application/octet-stream"}));
  Object.assign(element("a"), {href: address, download: `${letter.topic}-${letter.partition}-${letter.offset}.bin`}).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}

// recentItem is for a letter of api/dead-letters, which does not say whether it has been cut.
export function recentItem(letter) {
  const node = element("li", "", "letter");
  node.append(element("small", placeOf(letter)), reasonLine(letter.column, visible(letter.reason)));

  const mayBeCut = new TextEncoder().encode(letter.value).length >= excerptBytes || letter.value.includes("\ufffd");
  if (mayBeCut) node.append(...block(`The start of the message: only ${excerptBytes} bytes are kept here, and those that are not UTF-8 show as \ufffd`, `${visible(letter.value)}…`));
  else if (letter.value) node.append(...block("Message", visible(letter.value)));
  return node;
}
