// Pointing at a figure shows a tip, a click or tap chooses a tablet, and a drag zooms.

import { byId, styled } from "./dom.js";
import { changeView } from "./view.js";
import { clock, count, rate, size, traffic } from "./words.js";

const LEAST_DRAG_PIXELS = 6;

let drawn = { columnsOf: new Map(), times: [] };
let hovering;
let pressed;

function spotAt({ clientX, clientY }, article = document.elementFromPoint(clientX, clientY)?.closest(".figure")?.parentNode) {
  const table = Number(article?.dataset.table);
  const columns = drawn.columnsOf.get(table);
  if (!columns) return undefined;
  const canvas = article.querySelector("canvas");
  const box = canvas.getBoundingClientRect();
  const across = (clientX - box.left) / box.width;
  const index = Math.max(columns.findLastIndex(({ left }) => left <= across), 0);
  const row = Math.floor(((clientY - box.top) / box.height) * canvas.height);
  return { article, table, column: columns[index], next: columns[index + 1], row, box, clientX, isInside: across <= 1 };
}

function tipText({ column, row }) {
  const tally = (counts) => Object.entries(counts)
    .map(([name, tablets]) => (name || "no server") + (column.tablets > 1 ? ` (${tablets})` : "")).join(", ");
  return [
    `${column.tablets > 1 ? count(column.tablets, "tablet") : `Tablet ${column.id}`}: ${tally(column.states)}`,
    `from ${column.start || "the start"}`,
    `to ${column.end || "the end"}`,
    `on ${tally(column.owners)}`,
    `${size(column.bytes)} · ${traffic(column)}`,
    ...(row in drawn.times ? [`${rate(column.heat[row] ?? 0)} rows/s at ${clock(drawn.times[row])}`] : []),
    column.tablets > 1 ? "Click to zoom in" : "Click for details",
  ].join("\n");
}

function showTip() {
  const spot = hovering && spotAt(hovering);
  const tip = byId("tip");
  tip.hidden = !spot?.isInside;
  tip.textContent = tip.hidden ? "" : tipText(spot);
  if (tip.hidden) return;
  tip.style.left = `${Math.max(Math.min(hovering.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(hovering.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

const isDrag = (event) => pressed && Math.abs(event.clientX - pressed.clientX) >= LEAST_DRAG_PIXELS;

function move(event) {
  hovering = event.pointerType === "touch" ? undefined : event;
  showTip();
  byId("drag").hidden = !isDrag(event);
  if (!isDrag(event)) return;
  const { box, clientX } = pressed;
  styled(byId("drag"), {
    left: `${Math.min(clientX, event.clientX)}px`, width: `${Math.abs(event.clientX - clientX)}px`,
    top: `${box.top}px`, height: `${box.height}px`,
  });
}

function release(event) {
  const here = pressed && spotAt(event, pressed.article);
  if (here && here.table === pressed.table) {
    const [first, last] = here.clientX < pressed.clientX ? [here, pressed] : [pressed, here];
    const zoom = { from: `id:${first.column.id}`, ...(last.next && { to: `id:${last.next.id}` }), page: null };
    const isOneTablet = !isDrag(event) && pressed.column.tablets === 1;
    changeView({ table: here.table, ...(isOneTablet ? { key: `id:${pressed.column.id}` } : zoom) });
  }
  letGo();
}

function letGo() {
  pressed = undefined;
  byId("drag").hidden = true;
}

export function pointAt(columnsOf, times) {
  drawn = { columnsOf, times };
  showTip();
}

export function watchPointer() {
  const tables = byId("tables");
  tables.onpointermove = move;
  tables.onpointerup = release;
  tables.onpointercancel = letGo;
  tables.onpointerdown = (event) => {
    const spot = event.button === 0 && !event.target.closest(".keys") && spotAt(event);
    if (!spot?.isInside) return;
    pressed = spot;
    tables.setPointerCapture(event.pointerId);
  };
  tables.onpointerleave = () => {
    hovering = undefined;
    showTip();
  };
}
