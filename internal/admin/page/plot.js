// The plots of a mapping's rate and lag.
import {$, put} from "./dom.js";
import {bounded, short, span} from "./words.js";

// The plot's width is that of its history: at least a minute, and ten at most.
const secondsPerPoint = 5, fewestSlots = 13, width = 120, height = 30;

export function plotRate(figure, m) {
  put($("b", figure), short(m.messages_per_second));
  plot(figure, {value: m.messages_per_second}, (m.history ?? []).map(point => ({value: point.rate})));
}

export function plotLag(figure, m) {
  const lag = bounded(m.lag_messages, m.lag_unknown, short);
  put($("b", figure), lag);
  put($("span", figure), (lag === "unknown" ? "lag" : "behind") + (m.lag_seconds >= 1 ? `, ${span(m.lag_seconds)}` : ""));
  plot(figure, {value: m.lag_messages, isUnknown: m.lag_unknown}, (m.history ?? []).map(point => ({value: point.lag, isUnknown: point.lag_unknown})));
}

// The present is newer than the last point, so it counts for the peak. The times at which the value is unknown are shaded.
function plot(figure, now, points) {
  const peak = Math.max(now.value, ...points.map(point => point.value));
  const step = width / (Math.max(points.length, fewestSlots) - 1);
  const x = i => width - (points.length - 1 - i) * step;
  const y = value => height - (height - 2) * value / (peak || 1);

  const line = points.map((point, i) => `L${x(i)},${y(point.value)}`).join("");
  $("path", figure).setAttribute("d", line && `M${x(0)},${height + 1}${line}L${width + 1},${y(now.value)}V${height + 1}`);
  const shades = points.map((point, i) => point.isUnknown ? `M${x(i) - step},0H${x(i)}V${height}H${x(i) - step}Z` : "");
  $(".unknown", figure)?.setAttribute("d", shades.join(""));

  const caption = captionOf(now, points, peak);
  $("svg", figure).setAttribute("aria-label", caption);
  put($("small", figure), caption);
}

function captionOf(now, points, peak) {
  if (points.length === 0) return now.value === 0 && !now.isUnknown ? "idle" : "no history yet";
  const unknown = points.filter(point => point.isUnknown).length;
  return [
    (peak > 0 || unknown < points.length) && `peak ${short(peak)} in ${span(secondsPerPoint * points.length)}`,
    unknown > 0 && `unknown for ${span(secondsPerPoint * unknown)}`,
  ].filter(Boolean).join("; ");
}
