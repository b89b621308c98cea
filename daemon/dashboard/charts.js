// Lines over time, and graphs in layers.

import { h, svg } from "./dom.js";

/** @import { Tone } from "./widgets.js" */
/** @typedef {{ name: string, points: [time: number, value: number][] }} Series */
/** @typedef {{ id: string, parents: string[], label: string, detail: string, tone: Tone, href?: string }} Vertex */

const PLOT = { width: 620, height: 200, left: 64, right: 16, top: 12, bottom: 26 };
const BOX = { width: 200, height: 42, letters: 24, across: 40, down: 10 };

/** @param {number} time @param {number} extentMs How much time is in view, or Infinity to name a day of UTC. */
export function moment(time, extentMs) {
  const date = new Date(time);
  if (extentMs > 172_800_000) return date.toLocaleDateString([], { month: "short", day: "numeric", timeZone: extentMs === Infinity ? "UTC" : undefined });
  return date.toLocaleTimeString([], { timeStyle: extentMs > 600_000 ? "short" : "medium" });
}

/** @param {string} label @param {Series[]} series @param {(value: number) => string} format */
export function lines(label, series, format, { isDaily = false } = {}) {
  const points = series.flatMap((one) => one.points);
  const [first, last] = [Math.min(...points.map(([time]) => time)), Math.max(...points.map(([time]) => time))];
  const most = Math.max(...points.map(([, value]) => value)) || 1;
  // A round top, whose half is round too.
  const step = 10 ** Math.floor(Math.log10(most));
  const top = 2 * step * Math.ceil(most / (2 * step));
  const share = (/** @type {number} */ time) => (last === first ? 0.5 : (time - first) / (last - first));
  const x = (/** @type {number} */ time) => PLOT.left + share(time) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (/** @type {number} */ value) => PLOT.top + (1 - value / top) * (PLOT.height - PLOT.top - PLOT.bottom);

  const grid = [0, top / 2, top].map((value) => [
    svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width - PLOT.right, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const ends = [...new Set([first, last])].map((time, index) =>
    svg("text", { x: x(time), y: PLOT.height - 6, "text-anchor": index ? "end" : "start" }, moment(time, isDaily ? Infinity : last - first)),
  );
  const drawn = series.map(({ name, points }, index) =>
    svg("g", { class: `series s${index % 6}` }, [
      svg("polyline", { points: points.map(([time, value]) => `${x(time)},${y(value)}`).join(" ") }),
      points.map(([time, value]) =>
        svg("circle", { cx: x(time), cy: y(value), r: 3 }, svg("title", {}, `${name}, ${moment(time, isDaily ? Infinity : last - first)}: ${format(value)}`)),
      ),
    ]),
  );
  const legend = series.map(({ name }, index) => h("li", { class: `s${index % 6}` }, name));
  const viewBox = `0 0 ${PLOT.width} ${PLOT.height}`;
  return h("figure", {}, svg("svg", { class: "plot", viewBox, role: "img", "aria-label": label }, grid, ends, drawn), [
    h("ul", { class: "legend" }, legend),
  ]);
}

/** Each vertex stands to the right of all its parents. @param {string} label @param {Vertex[]} vertices */
export function graph(label, vertices) {
  const byId = new Map(vertices.map((vertex) => [vertex.id, vertex]));
  /** @type {Map<string, { column: number, row: number }>} */
  const places = new Map();
  /** @type {number[]} */
  const rows = [];
  const place = (/** @type {Vertex} */ { id, parents }) => {
    if (places.has(id)) return;
    // Marked first, since a lineage comes from another node and may be a loop.
    places.set(id, { column: -1, row: 0 });
    const before = parents.flatMap((parent) => byId.get(parent) ?? []);
    before.forEach(place);
    const at = before.flatMap((parent) => places.get(parent.id) ?? []);
    const column = 1 + Math.max(-1, ...at.map((parent) => parent.column));
    const row = Math.max(rows[column] ?? 0, at[0]?.row ?? 0);
    rows[column] = row + 1;
    places.set(id, { column, row });
  };
  vertices.forEach(place);
  const corner = (/** @type {string} */ id) => {
    const { column, row } = places.get(id) ?? { column: 0, row: 0 };
    return { x: 1 + column * (BOX.width + BOX.across), y: 1 + row * (BOX.height + BOX.down) };
  };

  const edge = (/** @type {string} */ parent, /** @type {string} */ child) => {
    const [from, to, half] = [corner(parent), corner(child), BOX.height / 2];
    const bend = to.x - BOX.across / 2;
    const d = `M${from.x + BOX.width},${from.y + half} C${bend},${from.y + half} ${bend},${to.y + half} ${to.x},${to.y + half}`;
    return svg("path", { class: "edge", d: `${d} m-6,-4 l6,4 l-6,4` });
  };
  const edges = vertices.flatMap(({ id, parents }) => parents.filter((one) => byId.has(one)).map((one) => edge(one, id)));
  const boxes = vertices.map(({ id, label, detail, tone, href }) =>
    svg(href ? "a" : "g", { class: `box ${tone}`, "data-key": id, href }, [
      svg("title", {}, `${label}: ${detail}`),
      svg("rect", { ...corner(id), width: BOX.width, height: BOX.height, rx: 6 }),
      svg("svg", { ...corner(id), width: BOX.width - 8, height: BOX.height }, [
        svg("text", { x: 9, y: 17, class: "name" }, [...label].length > BOX.letters ? `${[...label].slice(0, BOX.letters - 1).join("")}…` : label),
        svg("text", { x: 9, y: 33 }, detail),
      ]),
    ]),
  );
  const size = { width: rows.length * (BOX.width + BOX.across), height: Math.max(...rows) * (BOX.height + BOX.down) };
  return h("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": label }, svg("svg", size, edges, boxes));
}
