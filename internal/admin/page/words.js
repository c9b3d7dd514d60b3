// Figures, times and names as text.

const wholeFormat = new Intl.NumberFormat("en");
const shortFormat = new Intl.NumberFormat("en", {notation: "compact", maximumFractionDigits: 1});

export const whole = n => wholeFormat.format(n);
export const short = n => shortFormat.format(n);
export const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

// While lag is unknown, its figure is only a lower bound.
export function bounded(n, isUnknown, format = whole) {
  if (!isUnknown) return format(n);
  return n > 0 ? `at least ${format(n)}` : "unknown";
}

export function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)}\u00a0${unit}`;
  }
  return `${Math.round(seconds)}\u00a0s`;
}

// Times are in UTC, like those of the dead-letter table and of the commands.
export const moment = time => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

// timeOf is when an overview was made, by the daemon's clock.
export function timeOf(overview) {
  const [self] = overview.instances;
  return moment(new Date(self.started ?? 0).getTime() + 1000 * self.uptime_seconds);
}

export const nameOf = instance => instance.address || "this instance";

// listed names the first few, and counts the rest.
export function listed(names, most = 3) {
  const more = names.length - most;
  return names.slice(0, most).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
}
