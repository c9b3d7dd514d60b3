// A card's buttons to pause and resume, which act on all instances, and what has come of them.
import {post} from "./api.js";
import {$, lineList, put} from "./dom.js";
import {ask} from "./question.js";
import {holdsOf} from "./reasons.js";
import {askForToken} from "./token.js";
import {counted, nameOf} from "./words.js";

export function controls(page, card) {
  const pauseButton = $(".pause", card), resumeButton = $(".resume", card), box = $(".outcome", card);
  const showLines = lineList($(".lines", box));
  // told is the outcome on show, and what it is about: "paused" or "resumed".
  let mapping, wasAllowed, stoppedBefore, told = {lines: []}, actions = 0;

  function tell(lines, done = null) {
    told = {lines, done};
    drawOutcome();
  }

  // A resume is accepted before its batch is tried, and ends only one kind of pause. So the status says whether it has worked.
  function drawOutcome() {
    const isPaused = mapping.shares.some(share => share.state === "paused");
    box.hidden = told.lines.length === 0;
    showLines(told.lines.map(line => isPaused && line.whilePaused ? line.whilePaused : line));
  }

  // A pause may take a minute, and can be resumed meanwhile. Only the latest action tells its outcome.
  async function act(pressed, {route, query, doing, done}) {
    const turn = ++actions;
    pressed.ariaDisabled = "true";
    tell([{tone: "plain", text: doing}]);

    let lines;
    try {
      lines = linesOf(await post(route, {mapping: mapping.name, ...query}), done);
    } catch (error) {
      lines = [{tone: "bad", title: error.status < 500 ? `Not ${done}:` : `It may not be ${done}:`, text: error.message}];
    }
    await page.refresh();
    pressed.ariaDisabled = null;
    if (turn === actions) tell(lines, done);
  }

  const pause = () => act(pauseButton, {route: "api/instances/pause", doing: "Pausing, and writing what has been read…", done: "paused"});
  const resume = query => act(resumeButton, {route: "api/instances/resume", query, doing: "Resuming…", done: "resumed"});

  // The question may stay open for long, so the daemon is told which reasons it has shown, and waives no others.
  async function waive() {
    if (!page.overview.permit.allowed) {
      tell([{tone: "bad", title: "Not resumed:", text: page.overview.permit.reason}]);
      return askForToken();
    }
    const {holds} = mapping, reasons = holdsOf(mapping, page.overview.instances);
    const rule = {text: "A resume waives the reason of each batch that is held, once. The mapping pauses again if it meets another."};
    if (await ask({title: `${mapping.name} has paused itself. Resume it?`, lines: [...reasons, rule], yes: "Accept that and resume"})) resume({holds});
  }

  pauseButton.addEventListener("click", () => pauseButton.ariaDisabled || pause());
  resumeButton.addEventListener("click", () => {
    if (resumeButton.ariaDisabled) return;
    if (mapping.paused_by_command) resume({only: "pause"});
    else waive();
  });
  $("button", box).addEventListener("click", () => {
    tell([]);
    $("h2", card).focus();
  });

  return m => {
    mapping = m;

    // An outcome goes when it has been undone on any instance. It also goes with the token, as it may quote a message or ask for that.
    const stopped = m.shares.filter(share => share.paused_by_command || share.held).length, {allowed} = page.overview.permit;
    const isUndone = told.done === "paused" && stopped < stoppedBefore || told.done === "resumed" && stopped > stoppedBefore;
    if (isUndone || allowed !== wasAllowed) tell([]);
    else drawOutcome();
    stoppedBefore = stopped;
    wasAllowed = allowed;

    const hadFocus = [pauseButton, resumeButton].includes(document.activeElement);
    pauseButton.hidden = m.shares.every(share => share.paused_by_command || share.paused_by_configuration);
    resumeButton.hidden = !m.paused_by_command && !m.held;
    pauseButton.disabled = resumeButton.disabled = Boolean(page.away);
    put(resumeButton, m.paused_by_command ? "Resume" : "Resume…");
    pauseButton.ariaLabel = `Pause ${m.name}`;
    resumeButton.ariaLabel = `Resume ${m.name}`;

    const focusIsGone = hadFocus && (document.activeElement.hidden || document.activeElement === document.body);
    if (focusIsGone) [pauseButton, resumeButton].find(shown => !shown.hidden)?.focus({preventScroll: true});
  };
}

// linesOf words the outcomes of a pause or a resume. done is "paused" or "resumed".
function linesOf(outcomes, done) {
  const isAlone = outcomes.length === 1;
  const on = outcome => isAlone ? "" : ` on ${nameOf(outcome)}`;
  const succeeded = outcomes.filter(outcome => !outcome.error && !outcome.not_paused).length;

  const lines = [];
  for (const outcome of outcomes) {
    if (outcome.error) lines.push({tone: "bad", title: `Failed${on(outcome)}:`, text: outcome.error});
    if (outcome.unconfirmed) {
      lines.push({tone: "warn", title: `Unconfirmed${on(outcome)}:`, text: `what it has read is not all written, and it keeps trying: ${outcome.unconfirmed}`});
    }
  }

  if (succeeded > 0) {
    const where = isAlone ? "" : ` on ${succeeded} of ${counted(outcomes.length, "instance")}`;
    const isConfirmed = done === "paused" && lines.length === 0;
    lines.unshift({
      tone: lines.length > 0 ? "warn" : "good", text: `It is ${done}${where}.${isConfirmed ? " All that was read is written and confirmed." : ""}`,
      whilePaused: done === "resumed" && {tone: "warn", text: `The resume was accepted${where}, but the mapping is still paused.`},
    });
  } else if (lines.length === 0) {
    lines.push({tone: "plain", text: "Nothing was paused."});
  }
  return lines;
}
