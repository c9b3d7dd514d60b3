// The instances of http.peers: the table of all, and a mapping's panel with its share on each.
import {$, element, put} from "./dom.js";
import {grid} from "./grid.js";
import {standingOf, tally} from "./states.js";
import {bounded, counted, nameOf, short, span, whole} from "./words.js";

const all = grid({"Instance": "", "Mappings": "state", "Messages/s": "figure", "Behind": "figure", "Up": "figure", "Version": "figure"});
$("#instances").append(all.node);

const titleOf = instance => instance.self && instance.address ? `${instance.address} (this one)` : nameOf(instance);

const silentRow = instance => ({key: instance.address, tone: "bad", cells: [titleOf(instance), "does not answer", "", "unknown"], note: instance.error});

export function showInstances({instances, mappings}) {
  $("#instances").hidden = instances.length < 2;
  if (instances.length < 2) return;

  const shares = Map.groupBy(mappings.flatMap(m => m.shares), share => share.instance);
  const everyShare = [...shares.values()].flat();
  const someAreSilent = instances.some(instance => instance.error);
  const lag = bounded(sum(everyShare, "lag_messages"), someAreSilent || everyShare.some(share => share.lag_unknown), short);
  put($("#instances summary"), `${counted(instances.length, "instance")} · ${short(sum(everyShare, "messages_per_second"))} messages/s · lag ${lag}`);
  all.show(instances.map((instance, i) => instance.error ? silentRow(instance) : instanceRow(instance, shares.get(i) ?? [])));
}

const sum = (shares, field) => shares.reduce((total, share) => total + share[field], 0);

function instanceRow(instance, shares) {
  const counts = tally(shares.map(standingOf));
  return {
    key: instance.address,
    tone: counts[0]?.tone,
    cells: [
      titleOf(instance), counts.map(({count, label}) => `${whole(count)}\u00a0${label}`).join(", "), short(sum(shares, "messages_per_second")),
      bounded(sum(shares, "lag_messages"), shares.some(share => share.lag_unknown)), span(instance.uptime_seconds), instance.version,
    ],
    note: instance.wrong_token ? "It has another http.token, so this page cannot pause or resume it. Give all instances the same." : "",
  };
}

export const sharesPanel = {
  name: "shares",
  title: (m, {instances}) => instances.length > 1 ? counted(instances.length, "instance") : "",
  make(page) {
    const table = grid({"Instance": "", "State": "state", "Messages/s": "figure", "Behind": "figure", "Partitions": "figure", "Rows": "figure", "Dead letters": "figure"});
    const node = element("div", "", "shares");
    node.append(table.node);
    return {node, show: m => table.show(page.overview.instances.map((instance, i) => shareRow(instance, m.shares.find(share => share.instance === i))))};
  },
};

function shareRow(instance, share) {
  if (instance.error) return silentRow(instance);
  if (!share) return {key: instance.address, tone: "plain", cells: [titleOf(instance), "not configured"]};

  const {label, tone} = standingOf(share);
  return {key: instance.address, tone, cells: [
    titleOf(instance), label, short(share.messages_per_second), bounded(share.lag_messages, share.lag_unknown),
    whole(share.partition_count), whole(share.rows), whole(share.dead_letters),
  ]};
}
