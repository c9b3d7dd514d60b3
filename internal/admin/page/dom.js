// Everything from the server goes into the page through textContent, never as markup.
// A refresh keeps the nodes that it can, so that it takes away neither a selection nor the focus.

export const $ = (selector, within = document) => within.querySelector(selector);

export const fromTemplate = id => $(id).content.firstElementChild.cloneNode(true);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

export function button(text, className, onClick) {
  const made = element("button", text, className);
  made.addEventListener("click", onClick);
  return made;
}

// put sets the text of an element that has no other children.
export function put(node, text) {
  if (node.textContent !== text) (node.firstChild ?? node).textContent = text;
}

export function putOrHide(node, text) {
  node.hidden = !text;
  put(node, text);
}

// keepingPlace runs draw, and puts back the selection and the focus if that has changed or moved their nodes.
export function keepingPlace(draw) {
  const selection = getSelection(), focused = document.activeElement;
  const ends = selection.isCollapsed ? [] : [markOf(selection.anchorNode, selection.anchorOffset), markOf(selection.focusNode, selection.focusOffset)];
  draw();

  if (focused?.isConnected && document.activeElement === document.body) focused.focus({preventScroll: true});
  if (ends.length === 0 || !ends.every(end => end.node.isConnected)) return;
  const wanted = ends.flatMap(end => [end.node, end.isAtEnd ? sizeOf(end.node) : Math.min(end.offset, sizeOf(end.node))]);
  const now = [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  if (wanted.some((value, i) => value !== now[i])) selection.setBaseAndExtent(...wanted);
}

const sizeOf = node => node.nodeType === Node.TEXT_NODE ? node.length : node.childNodes.length;

const markOf = (node, offset) => ({node, offset, isAtEnd: offset > 0 && offset === sizeOf(node)});

// keyedList keeps a child of parent for each item, by the item's key. make returns {node, show(item)} for a new one.
export function keyedList(parent, make) {
  let parts = new Map();
  return items => {
    const before = parts;
    parts = new Map(items.map(item => [item.key, before.get(item.key) ?? make(item)]));
    before.forEach((part, key) => parts.has(key) || part.node.remove());

    items.forEach(item => parts.get(item.key).show(item));
    let next = parent.firstElementChild;
    for (const {node} of parts.values()) {
      if (node === next) next = node.nextElementSibling;
      else parent.insertBefore(node, next);
    }
  };
}

// lineList shows lines of {key, tone, title, text}. A line with a tone is a box of that colour, and one without a key has its place for that.
export function lineList(list) {
  const show = keyedList(list, () => {
    const node = element("li"), title = element("b"), text = element("span");
    node.append(title, text);
    return {node, show(line) {
      node.className = line.tone ? `reason ${line.tone}` : "";
      put(title, line.title ? `${line.title} ` : "");
      put(text, line.text);
    }};
  });
  return lines => show(lines.map((line, i) => ({key: i, ...line})));
}
