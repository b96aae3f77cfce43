// The tables' part of the page: its lists and figures, and the controls that change the view.

import { drawDetails, watchDetails } from "./details.js";
import { byId } from "./dom.js";
import { laidOut, paintHeat, tableFigure } from "./figure.js";
import { drawHottest, drawNames, drawTabletList } from "./lists.js";
import { patch } from "./patch.js";
import { pointAt, watchPointer } from "./pointer.js";
import { changeView, onViewChange, settleView, view } from "./view.js";

export { tablesQuery } from "./view.js";

// Brought into sight, and given the keyboard, once the reader's choice has been drawn.
let awaited;
let shownTable;
// Where the keyboard goes back to when the details close.
let opener;

export function drawTables(status) {
  const { tables, times, opened } = status;
  settleView(status);
  if (shownTable !== view.table) for (const form of ["zoom", "seek"]) byId(form).reset();
  shownTable = view.table;
  drawNames(status);
  drawHottest(status);
  const columnsOf = new Map(tables.map((table) => [table.id, laidOut(table)]));
  const options = { chosen: opened?.tablet?.id, pixels: byId("tables").clientWidth };
  patch(byId("tables"), ...tables.map((table) => tableFigure(table, columnsOf.get(table.id), times, options)));
  byId("tables").querySelectorAll("canvas").forEach((canvas, index) => paintHeat(canvas, columnsOf.get(tables[index].id)));
  byId("opened").hidden = byId("all-tables").hidden = !opened;
  byId("zoom-out").hidden = !opened || opened.list.count === tables[0].tablets;
  drawTabletList(opened);
  drawDetails(opened?.tablet, times[0]);
  pointAt(columnsOf, times);
  awaited?.scrollIntoView({ block: "nearest" });
  awaited?.focus({ preventScroll: true });
  awaited = undefined;
}

function choose({ target }) {
  // All of a row is its button, unless the click ended a selection.
  const button = target.closest("[data-view]") ?? (getSelection().isCollapsed && target.closest("tbody tr")?.querySelector("[data-view]"));
  if (!button || button.ariaDisabled === "true") return;
  const changes = JSON.parse(button.dataset.view);
  if (changes.key) opener = button;
  if (changes.from === null) byId("zoom").reset();
  awaited = changes.key ? byId("details") : changes.key === null ? opener : "table" in changes ? byId("tables") : undefined;
  getSelection().removeAllRanges();
  changeView(changes);
}

// A key may come with the quotes that the details put around it.
const typedPlace = (id) => (byId(id).value ? `text:${byId(id).value.replace(/^'(.*)'$/s, "$1")}` : null);

function onSubmit(id, changes) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    changeView(changes());
  };
}

// `refresh` asks the master again, with the new query.
export function watchTables(refresh) {
  onViewChange(refresh);
  byId("find").oninput = () => changeView({ table: null });
  for (const id of ["tables-part", "hottest-part"]) byId(id).onclick = choose;
  byId("details").onkeydown = ({ key }) => key === "Escape" && byId("details").querySelector("[data-view]").click();
  onSubmit("zoom", () => ({ from: typedPlace("zoom-from"), to: typedPlace("zoom-to"), page: null }));
  onSubmit("seek", () => ({ key: typedPlace("seek-key") }));
  watchPointer();
  watchDetails();
}
