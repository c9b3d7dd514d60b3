// Why a mapping is held up, and what a resume would waive.
import {standingOf} from "./states.js";
import {bounded, counted, listed, nameOf} from "./words.js";

// A card has lines for so many tables. Its panel of tables has them all.
const tablesOnCard = 5;

// reasonsOf returns the lines of a card. Instances that have the same to say share a line.
export function reasonsOf(m, instances) {
  const lines = m.shares.flatMap(share => linesOf(share).map(line => ({...line, where: nameOf(instances[share.instance])})));
  const alike = [...Map.groupBy(lines, line => `${line.title}\n${line.text}`).values()];

  // A line's key has none of its figures, so that it keeps its nodes while those change.
  return alike.map(same => {
    const [line] = same;
    const where = same.length < m.shares.length ? ` (on ${listed(same.map(one => one.where))})` : "";
    return {...line, key: `${line.where}\n${line.key}`, text: line.text + where};
  });
}

function linesOf(share) {
  const tables = (share.troubled_tables ?? []).slice(0, tablesOnCard);
  const lines = tables.map(t => ({
    key: `table ${t.table}`, tone: standingOf(t).tone, title: t.table,
    text: `${standingOf(t).label}, ${bounded(t.lag_messages, share.lag_unknown)} behind · ${t.cause}: ${t.reason}`,
  }));
  const more = share.troubled_count - tables.length;
  if (more > 0) lines.push({key: "more", text: `and ${counted(more, "more table")} in trouble`});

  if (share.cause && !tables.some(t => t.reason === share.reason)) {
    lines.unshift({key: "own", tone: standingOf(share).tone, title: `${share.cause}:`, text: share.reason ?? ""});
  }
  if (share.refusing) {
    const of = share.refusing_tables ? ` for ${listed(share.refusing_tables)}` : "";
    lines.push({key: "refusing", tone: "bad", title: "refusing:", text: `the latest messages${of} have all become dead letters`});
  }
  return lines;
}

// What a resume allows, by the cause for which a batch is held.
const waivers = {
  guarantee: "The open batch is sent again under new tokens, so its rows may be stored twice.",
  source: "The messages that the broker has deleted are given up for good, and the rest of the batch is written.",
  view: "The batch is sent once more. The table has its rows already, so they are stored twice.",
  dead_letters: "Nothing is given up. The message is tried again, and the mapping pauses again if it is still bad.",
};

// holdsOf returns lines with each reason that a resume would waive, and what comes of that.
export function holdsOf(m, instances) {
  return m.shares.filter(share => share.held).flatMap(share => {
    const where = instances.length > 1 ? `${nameOf(instances[share.instance])}, ` : "";
    const troubled = share.troubled_tables ?? [];
    const tables = troubled.filter(t => t.state === "paused");

    const lines = (tables.length > 0 ? tables : [share]).flatMap(held => [
      {title: `${where}${held.table}:`, text: held.reason},
      {tone: "bad", title: "If you resume:", text: waivers[held.cause] ?? "That reason is waived."},
    ]);
    if (tables.length === troubled.length && share.troubled_count > troubled.length) {
      lines.push({tone: "bad", text: `The same goes for those of ${counted(share.troubled_count - troubled.length, "more table")} in trouble that have paused themselves.`});
    }
    return lines;
  });
}
