import { colourOf, heatColour } from "./colours.js";
import { byId, element, styled } from "./dom.js";
import { age, clock, count, isSettled, rate, size, traffic, whole } from "./words.js";

const FEWEST_HEAT_ROWS = 20;
const HEAT_WIDTH = 1600;
const KEY_LABELS = 7;
// This much of a table's width is shared evenly, so that an empty tablet can be seen.
const EVEN_SHARE = 0.3;
// A table with only a trickle of requests stays cold.
const LEAST_PEAK = 10;

// Each column with its end key, and its place as shares of the table's width.
function laidOut(table) {
  let left = 0;
  return table.columns.map((column, index) => {
    const even = 1 / table.columns.length;
    const width = table.bytes ? EVEN_SHARE * even + ((1 - EVEN_SHARE) * column.bytes) / table.bytes : even;
    left += width;
    return { ...column, end: table.columns[index + 1]?.start, left: left - width, width };
  });
}

function block(column) {
  const owners = Object.entries(column.owners).sort().map(([address, tablets]) =>
    styled(element("div", ""), { flex: tablets, background: colourOf(address) }));
  const className = Object.keys(column.states).every(isSettled) ? "column" : "column unserved";
  return styled(element("div", className, ...owners), { width: `${100 * column.width}%` });
}

function heatMap(columns, rows, peak) {
  const canvas = Object.assign(element("canvas", ""), { width: HEAT_WIDTH, height: rows, role: "img" });
  canvas.ariaLabel = "Requests by key range over time";
  canvas.style.imageRendering = "pixelated";
  const context = canvas.getContext("2d");
  context.fillStyle = heatColour(0);
  context.fillRect(0, 0, HEAT_WIDTH, rows);
  for (const column of columns) {
    const left = Math.round(column.left * HEAT_WIDTH);
    const width = Math.round((column.left + column.width) * HEAT_WIDTH) - left;
    column.heat.forEach((value, row) => {
      context.fillStyle = heatColour(value / peak);
      context.fillRect(left, row, width, 1);
    });
  }
  return canvas;
}

function keyLabels(columns) {
  const labelled = [];
  for (const column of columns) {
    const isClear = column.left - (labelled.at(-1)?.left ?? -1) >= 1 / KEY_LABELS;
    if (isClear && column.left < 1 - 0.5 / KEY_LABELS) labelled.push(column);
  }
  return labelled.map((column, index) =>
    styled(element("bdi", "", column.start || "(start)"), {
      left: `${100 * column.left}%`,
      maxWidth: `${100 * ((labelled[index + 1]?.left ?? 1) - column.left)}%`,
    }));
}

function tipText(column) {
  const tally = (counts) => Object.entries(counts)
    .map(([name, tablets]) => (name || "no server") + (column.tablets > 1 ? ` (${tablets})` : "")).join(", ");
  return [
    `${column.tablets > 1 ? count(column.tablets, "tablet") : `Tablet ${column.id}`}: ${tally(column.states)}`,
    `from ${column.start || "the start"}`,
    `to ${column.end ?? "the end"}`,
    `on ${tally(column.owners)}`,
    `${size(column.bytes)} · ${traffic(column)}`,
  ];
}

function showTip(event, columns, canvas, times) {
  const box = canvas.getBoundingClientRect();
  const across = (event.clientX - box.left) / box.width;
  const column = columns.find(({ left, width }) => across < left + width);
  const tip = byId("tip");
  tip.hidden = !column;
  if (!column) return;
  const row = Math.floor(((event.clientY - box.top) / box.height) * canvas.height);
  const past = row in times ? [`${rate(column.heat[row] ?? 0)} rows/s at ${clock(times[row])}`] : [];
  tip.textContent = [...tipText(column), ...past].join("\n");
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function tableFigure(table, times) {
  const columns = laidOut(table);
  const rows = Math.max(times.length, FEWEST_HEAT_ROWS);
  const peak = Math.max(LEAST_PEAK, ...columns.map((column) => Math.max(0, ...column.heat)));
  const canvas = heatMap(columns, rows, peak);
  const span = times.length > 1 ? [age(((times[0] - times.at(-1)) / (times.length - 1)) * rows)] : [];
  const figure = element(
    "div", "figure",
    element("div", "strip", ...columns.map(block)),
    canvas,
    element("div", "ages quiet", element("span", "", "now"), element("span", "", ...span)),
    element("div", "keys quiet", ...keyLabels(columns)),
  );
  figure.onpointermove = (event) => showTip(event, columns, canvas, times);
  const ramp = `linear-gradient(to right, ${[0, 0.05, 0.25, 0.5, 1].map((at) => `${heatColour(at)} ${100 * at}%`)})`;
  const history = table.history_bytes === null ? "" : ` · history ${size(table.history_bytes)}`;
  const heading = element(
    "div", "heading",
    element("h3", "", element("bdi", "", table.name)),
    element("span", "quiet", `${count(table.tablets, "tablet")} · ${size(table.bytes)}${history} · ${traffic(table)}`),
    element("span", "scale quiet", "0", styled(element("i", ""), { background: ramp }), `${whole(peak)} rows/s`),
  );
  return element("article", "", heading, figure);
}

export function drawTables(status) {
  const { totals, times, tables } = status;
  byId("tables").replaceChildren(...tables.map((table) => tableFigure(table, times)));
  const some = status.found > tables.length ? `the busiest ${tables.length} of ${whole(status.found)}` : "";
  byId("found").textContent = status.found ? some : totals.tables ? "none by that name" : "none yet";
}

export const tablesQuery = () => ({ find: byId("find").value.trim() });

// `refresh` asks the master again, with the new query.
export function watchTables(refresh) {
  byId("find").oninput = refresh;
  byId("tables").onpointerleave = () => (byId("tip").hidden = true);
}
