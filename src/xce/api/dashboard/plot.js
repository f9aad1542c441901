// A quantity over time. Pointing at it, or the arrow keys, read off its values.

import { h } from "./dom.js";
import * as format from "./format.js";

const TICKS = 5;

/** The least round number that is no lower, and whose half is whole. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((factor) => factor * unit).find((top) => top >= value && top % 2 === 0);
}

/**
 * `series` have a `field` of the points, a `label` and a `tone`, and are stacked. `limit` is drawn as a dashed line.
 * `cursor` has the `index` that is pointed at, and `move`. Plots that share one are read together.
 */
export function plot({ points, series, limit, bars, cursor, label }) {
  const last = points.length - 1;
  const stacked = (point, depth) => series.slice(0, depth).reduce((total, { field }) => total + point[field], 0);
  const top = ceiling(Math.max(limit ?? 0, ...points.map((point) => stacked(point, series.length))));
  const y = (value) => (100 - (value / top) * 100).toFixed(2);
  const across = (index) => ((index + 0.5) / points.length) * 100;

  const shapes = series.map(({ field, tone }, depth) => {
    if (bars) {
      const column = (point, x) =>
        `M${x + 0.1} ${y(stacked(point, depth))}V${y(stacked(point, depth + 1))}h.8V${y(stacked(point, depth))}z`;
      return h("path.solid", {
        "data-state": tone,
        d: points.map((point, x) => (point[field] ? column(point, x) : "")).join(""),
      });
    }
    const heights = points.map((point) => y(point[field]));
    const line = `M0 ${heights[0]}${heights.map((height, x) => `L${x + 0.5} ${height}`).join("")}H${points.length}`;
    return [
      h("path.area", { "data-state": tone, d: `${line}V100H0z` }),
      h("path.line", { "data-state": tone, d: line }),
    ];
  });

  const isLong = Date.parse(points[last].time) - Date.parse(points[0].time) > 2 * 86_400_000;
  const ticks = Array.from({ length: TICKS }, (_, number) => Math.round(((number + 0.5) / TICKS) * last));
  const point = points[cursor.index];
  const reading = point && series.map(({ field, label }) => `${format.number(point[field])} ${label}`).join(", ");
  const moveTo = (index) => cursor.move(Math.max(0, Math.min(index, last)));
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    moveTo(Math.floor(((clientX - left) / width) * points.length));
  };
  const onkeydown = (event) => {
    const index = cursor.index ?? last;
    const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: last }[event.key];
    if (target === undefined || event.altKey) return;
    event.preventDefault();
    moveTo(target);
  };
  const leave = () => cursor.move(null);

  return h(
    "div.plot",
    h(
      "div.scale",
      { "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", format.compact(value))),
    ),
    h(
      "div.canvas",
      {
        role: "slider",
        tabindex: 0,
        "aria-label": label,
        "aria-valuemax": last,
        "aria-valuenow": cursor.index ?? last,
        "aria-valuetext": point && `${format.moment(point.time)}: ${reading}`,
        onpointermove,
        onkeydown,
        onpointerleave: leave,
        onblur: leave,
      },
      h(
        "svg",
        { viewBox: `0 0 ${points.length} 100`, preserveAspectRatio: "none" },
        h("path.grid", { d: [0, 50, 100].map((height) => `M0 ${height}H${points.length}`).join("") }),
        shapes,
        limit ? h("path.limit", { d: `M0 ${y(limit)}H${points.length}` }) : null,
      ),
      point &&
        h(
          "div.needle",
          { style: `left: ${across(cursor.index)}%`, class: cursor.index > last / 2 && "flipped" },
          h("span", h("small", format.moment(point.time)), reading),
        ),
    ),
    h(
      "div.times",
      { "aria-hidden": "true" },
      ticks.map((index) =>
        h("span", { style: `left: ${across(index)}%` }, (isLong ? format.day : format.minute)(points[index].time)),
      ),
    ),
  );
}
