// Everything from the server goes into the page through textContent, never as markup.
const refreshEvery = 2000, mostCards = 100, points = 120;
const states = ["paused", "stalled", "waiting", "starting", "running"];
const cards = new Map();
const $ = (selector, within = document) => within.querySelector(selector);
const whole = n => n.toLocaleString("en");
const short = n => n.toLocaleString("en", {notation: "compact", maximumFractionDigits: 1});
// While lag is unknown, its figure is only a lower bound.
const bounded = (n, unknown, format) => !unknown ? format(n) : n > 0 ? `at least ${format(n)}` : "unknown";

function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)}\u00a0${unit}`;
  }
  return `${Math.round(seconds)}\u00a0s`;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

// Writing the same text again would undo a selection.
function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

async function get(route) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(route, {headers: token ? {Authorization: `Bearer ${token}`} : {}, signal: AbortSignal.timeout(10000)});
  if (response.status === 401) $("#unlock").hidden = false;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// The plot's width is that of its history: at least a minute, and ten at most.
// The times at which the value is unknown are shaded.
function plot(figure, now, values, unknown = []) {
  const top = Math.max(...values, 0), slots = Math.min(Math.max(values.length, 13), points);
  const x = i => 120 - (values.length - 1 - i) * 120 / (slots - 1);
  const line = values.map((v, i) => `L${x(i)},${30 - 28 * v / (top || 1)}`).join("");
  $("path", figure).setAttribute("d", values.length ? `M${x(0)},31${line}L121,${30 - 28 * values.at(-1) / (top || 1)}V31` : "");
  const step = 120 / (slots - 1), unknownPoints = unknown.filter(Boolean).length;
  $(".unknown", figure)?.setAttribute("d", unknown.map((is, i) => is ? `M${x(i) - step},0H${x(i)}V30H${x(i) - step}Z` : "").join(""));
  const past = [];
  if (top > 0 || unknownPoints < values.length) past.push(`peak ${short(top)} in ${span(5 * values.length)}`);
  if (unknownPoints > 0) past.push(`unknown for ${span(5 * unknownPoints)}`);
  const caption = past.join("; ") || (now === "0" ? "idle" : "no history yet");
  $("svg", figure).setAttribute("aria-label", caption);
  put($("b", figure), now);
  put($("small", figure), caption);
}

function showCounts(list, m) {
  const always = [["Rows", m.rows], ["Dead letters", m.dead_letters]];
  const rare = [["Filtered", m.filtered_messages], ["Retries", m.retries], ["Lost", m.lost_messages, "alarm"],
    ["Dropped", m.dropped_messages, "alarm"], ["Offset resets", m.offset_resets, "alarm"], ["Possible duplicates", m.possible_duplicates, "alarm"]];
  list.replaceChildren(...[...always, ...rare.filter(([, n]) => n > 0)].flatMap(([name, n, tone]) => [element("dt", name), element("dd", whole(n), tone)]));
}

// The items are kept, so that a reason can be selected while the figures change.
function showTables(list, m) {
  const tables = m.troubled_tables ?? [], more = m.troubled_count - tables.length;
  const lines = tables.map(t => [t.table, ` ${t.state}, ${bounded(t.lag_messages, m.lag_unknown, whole)} behind · ${t.cause}: `, t.reason, `reason ${t.state}`]);
  if (more > 0) lines.push(["", `and ${whole(more)} more, which the log names`, "", ""]);
  list.hidden = lines.length === 0;
  while (list.children.length > lines.length) list.lastChild.remove();
  lines.forEach(([name, facts, reason, className], i) => {
    if (i === list.children.length) list.appendChild(element("li", "")).append(element("b", ""), element("span", ""), element("span", ""));
    const item = Object.assign(list.children[i], {className});
    [name, facts, reason].forEach((text, part) => put(item.children[part], text));
  });
}

function showPartitions(details, m) {
  const listed = m.partitions.length < m.partition_count ? `; the ${m.partitions.length} furthest behind are listed` : "";
  put($("summary", details), `${whole(m.partition_count)} ${m.partition_count === 1 ? "partition" : "partitions"}${listed}`);
  if (!details.open) return;
  $("tbody", details).replaceChildren(...m.partitions.map(p => {
    const row = element("tr", "");
    row.append(...[p.topic, p.partition, String(p.confirmed), bounded(p.lag_messages, p.lag_unknown, whole)].map(text => element("td", text)));
    return row;
  }));
}

async function showLetters(details, m) {
  details.hidden = m.dead_letters === 0;
  if (!details.open || details.shown === m.dead_letters) return;
  try {
    const letters = await get(`api/dead-letters?mapping=${encodeURIComponent(m.name)}`);
    $("ol", details).replaceChildren(...letters.map(l => {
      const item = element("li", "");
      item.append(element("span", `${new Date(l.time).toLocaleTimeString()} · ${l.topic}, partition ${l.partition}, offset ${l.offset}`, "place"),
        element("span", l.column ? `column ${l.column}: ${l.reason}` : l.reason), element("code", l.value));
      return item;
    }));
    details.shown = m.dead_letters;
  } catch (error) {
    $("ol", details).replaceChildren(element("li", error.message));
  }
}

function showMapping(m) {
  if (!cards.has(m.name)) {
    const card = $("#card").content.firstElementChild.cloneNode(true);
    card.addEventListener("toggle", () => showMapping(card.mapping), true);
    cards.set(m.name, card);
  }
  const card = Object.assign(cards.get(m.name), {mapping: m, className: m.state}), history = m.history ?? [];
  put($("h2", card), m.name);
  put($(".state", card), m.state);
  put($(".route", card), `${m.topic_pattern ?? m.topics.slice(0, 3).join(", ") + (m.topics.length > 3 ? ", …" : "")} → ${m.table} · ${m.delivery}`);
  $(".reason", card).hidden = !m.cause || Boolean(m.troubled_tables?.some(t => t.reason === m.reason));
  put($(".cause", card), `${m.cause ?? ""}:`);
  put($(".why", card), m.reason ?? "");
  showTables($(".tables", card), m);
  plot($(".rate", card), short(m.messages_per_second), history.map(p => p.rate));
  const lag = bounded(m.lag_messages, m.lag_unknown, short);
  plot($(".lag", card), lag, history.map(p => p.lag), history.map(p => p.lag_unknown));
  put($(".lag span", card), (lag === "unknown" ? "lag" : "behind") + (m.lag_seconds >= 1 ? `, ${span(m.lag_seconds)}` : ""));
  showCounts($("dl", card), m);
  showPartitions($(".partitions", card), m);
  showLetters($(".letters", card), m);
  return card;
}

function show(status) {
  // Those in trouble come first. The sort is stable, so the rest keep the file's order.
  const all = status.mappings.toSorted((a, b) => states.indexOf(a.state) - states.indexOf(b.state));
  const counts = states.map(state => [all.filter(m => m.state === state).length, state]).filter(([n]) => n > 0);
  const summary = counts.map(count => count.join(" ")).join(", ");
  put(Object.assign($("#summary"), {className: counts[0][1]}), summary);
  document.title = `sink: ${summary}`;
  put($("#about"), `${status.version} · up ${span((Date.now() - new Date(status.started)) / 1000)}`);
  const {error, source_stopped} = status.reloads;
  notify(error && !source_stopped ? `The configuration file is refused, and the one before it is in force:\n${error}` : error);

  $("#search").hidden = all.length <= 10;
  const found = all.filter(m => m.name.toLowerCase().includes($("#search").value.toLowerCase()));
  const shown = found.slice(0, mostCards).map(showMapping), main = $("#mappings");
  if (shown.length !== main.children.length || shown.some((card, i) => card !== main.children[i])) main.replaceChildren(...shown);
  cards.forEach((card, name) => card.isConnected || cards.delete(name));
  put(Object.assign($("#more"), {hidden: found.length <= mostCards}), `and ${whole(found.length - mostCards)} more`);
}

function notify(text) {
  put(Object.assign($("#notice"), {hidden: !text}), text ?? "");
}

async function refresh() {
  try {
    show(await get("api/status"));
  } catch (error) {
    notify(`sink does not answer, so what is below is old: ${error.message}`);
  }
}

$("#search").addEventListener("input", refresh);
$("#unlock").addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value);
  $("#unlock").hidden = true;
  refresh();
});
for (;;) {
  if (!document.hidden || cards.size === 0) await refresh();
  await new Promise(wake => setTimeout(wake, refreshEvery));
}
