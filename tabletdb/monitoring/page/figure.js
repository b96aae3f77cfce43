// One table's strip of tablets, with its heat map and key labels.

import { colourOf, heatColour } from "./colours.js";
import { element, styled } from "./dom.js";
import { having } from "./patch.js";
import { viewButton } from "./view.js";
import { age, count, isSettled, size, traffic, whole } from "./words.js";

const FEWEST_HEAT_ROWS = 20;
const HEAT_WIDTH = 1600;
const LABEL_PIXELS = 130;
const MOST_LABELS = 7;
// This much of a table's width is shared evenly, so that an empty tablet can be seen.
const EVEN_SHARE = 0.3;
// The least share of the width for a hot, failed or chosen tablet among runs of others.
const APART_SHARE = 0.012;
// A table with only a trickle of requests stays cold.
const LEAST_PEAK = 10;
// With no requests at all, a rate falls below this share of itself from one sample to the next.
const FADING = 0.8;

export const heatRows = (times) => Math.max(times.length, FEWEST_HEAT_ROWS);

// Each column with its end key, and its place as shares of the width.
export function laidOut({ columns, end }) {
  const bytes = columns.reduce((sum, column) => sum + column.bytes, 0);
  const weights = columns.map((column) => {
    const weight = bytes ? EVEN_SHARE / columns.length + ((1 - EVEN_SHARE) * column.bytes) / bytes : 1 / columns.length;
    return column.apart ? Math.max(weight, APART_SHARE) : weight;
  });
  const total = weights.reduce((sum, weight) => sum + weight);
  let left = 0;
  return columns.map((column, index) => {
    const width = weights[index] / total;
    left += width;
    return { ...column, end: columns[index + 1]?.start ?? end, left: left - width, width };
  });
}

// Rates are moving averages, so a scan that has ended fades for half a minute.
const isFading = ({ heat }) => heat[0] < FADING * heat[1] && heat[1] < FADING * heat[2];
const busiest = (columns) => Math.max(0, ...columns.map((column) => column.heat[0] ?? 0));

// The scale ends at the busiest column of the present. Only a table that is idle now is scaled to its past.
function peakOf(columns) {
  const present = busiest(columns.filter((column) => !isFading(column)));
  return Math.max(LEAST_PEAK, present >= 1 ? present : Math.max(...columns.map((column) => Math.max(0, ...column.heat))));
}

export function paintHeat(canvas, columns) {
  const context = canvas.getContext("2d");
  const peak = peakOf(columns);
  context.fillStyle = heatColour(0);
  context.fillRect(0, 0, canvas.width, canvas.height);
  for (const column of columns) {
    const left = Math.round(column.left * HEAT_WIDTH);
    const width = Math.round((column.left + column.width) * HEAT_WIDTH) - left;
    column.heat.forEach((value, row) => {
      context.fillStyle = heatColour(Math.min(value / peak, 1));
      context.fillRect(left, row, width, 1);
    });
  }
}

function block(column, chosen) {
  const owners = Object.entries(column.owners).sort().map(([address, tablets]) =>
    styled(element("div", ""), { flex: tablets, background: colourOf(address) }));
  const made = element("div", "column", ...owners);
  made.classList.toggle("unserved", !Object.keys(column.states).every(isSettled));
  made.classList.toggle("chosen", column.id === chosen);
  return styled(made, { width: `${100 * column.width}%` });
}

// Each label reaches to the next and wraps, since clipping it would hide where its key differs.
function keyLabels(columns, pixels) {
  const gap = Math.max(LABEL_PIXELS / pixels, 1 / MOST_LABELS);
  const labelled = [columns[0]];
  for (const column of columns) {
    if (column.left - labelled.at(-1).left >= gap && column.left <= 1 - 0.7 * gap) labelled.push(column);
  }
  return labelled.map((column, index) =>
    styled(element("bdi", "", column.start || "(start)"), { width: `${100 * ((labelled[index + 1]?.left ?? 1) - column.left)}%` }));
}

export function tableFigure(table, columns, times, { chosen, pixels }) {
  const rows = heatRows(times);
  const canvas = having(element("canvas", ""), {
    "width": HEAT_WIDTH, "height": rows, "role": "img", "aria-label": "Requests by key range over time",
  });
  const span = times.length > 1 ? [age(((times[0] - times.at(-1)) / (times.length - 1)) * rows)] : [];
  const figure = element(
    "div", "figure",
    element("div", "strip", ...columns.map((column) => block(column, chosen))),
    canvas,
    element("div", "ages quiet", element("span", "", "now"), element("span", "", ...span)),
    element("div", "keys quiet", ...keyLabels(columns, pixels)),
  );
  const ramp = `linear-gradient(to right, ${[0, 0.05, 0.25, 0.5, 1].map((at) => `${heatColour(at)} ${100 * at}%`)})`;
  const history = table.history_bytes === null ? "" : ` · history ${size(table.history_bytes)}`;
  const heading = element(
    "div", "heading",
    element("h3", "", viewButton({ table: table.id }, element("bdi", "", table.name))),
    element("span", "quiet", `${count(table.tablets, "tablet")} · ${size(table.bytes)}${history} · ${traffic(table)}`),
    element("span", "scale quiet", "0", styled(element("i", ""), { background: ramp }), `${whole(peakOf(columns))}+ rows/s`),
  );
  return having(element("article", "", heading, figure), { "data-table": table.id });
}
