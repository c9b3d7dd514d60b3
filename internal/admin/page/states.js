// How a mapping, its share on one instance, or one of its tables stands.

// The worst comes first. A pause on purpose needs nobody's attention, so such a mapping keeps its place among the running.
const standings = {
  selfPaused: {label: "paused itself", tone: "bad", rank: 0},
  stalled: {label: "stalled", tone: "bad", rank: 1},
  waiting: {label: "waiting", tone: "warn", rank: 2},
  refusing: {label: "refusing", tone: "bad", rank: 3},
  starting: {label: "starting", tone: "warn", rank: 4},
  paused: {label: "paused", tone: "plain", rank: 5},
  running: {label: "running", tone: "good", rank: 5},
};
const fromWorst = Object.values(standings);

export function standingOf({state, cause, refusing}) {
  if (state === "paused") return cause === "operator" ? standings.paused : standings.selfPaused;
  if (refusing && (state === "running" || state === "starting")) return standings.refusing;
  return standings[state] ?? standings.starting;
}

// standingOfSum is the worst of a mapping's shares.
export function standingOfSum(m) {
  const ofShares = m.shares.map(standingOf);
  return fromWorst.find(standing => ofShares.includes(standing));
}

// tally returns {label, tone, count} for each of the standings that occurs, the worst first.
export function tally(found) {
  return fromWorst.map(standing => ({...standing, count: found.filter(one => one === standing).length})).filter(({count}) => count > 0);
}
