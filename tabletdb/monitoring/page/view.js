// What the reader has opened, zoomed into and chosen. It is sent with each request for status.json.

import { byId, element } from "./dom.js";
import { having } from "./patch.js";

export const view = {};
let refresh;

export const tablesQuery = () => ({ find: byId("find").value.trim(), ...view });

export function onViewChange(listener) {
  refresh = listener;
}

export function forgetView() {
  for (const name of Object.keys(view)) delete view[name];
}

// A null removes that part of the view. Another table starts afresh.
export function changeView(changes) {
  if ("table" in changes && changes.table !== view.table) forgetView();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) delete view[name];
    else view[name] = value;
  }
  byId("view-error").textContent = "";
  refresh();
}

// The master answers with the keys that tablets' ids and typed text stood for, since keys outlast splits and merges.
export function settleView({ opened, tables }) {
  if (!opened) return forgetView();
  for (const name of ["from", "to", "key"]) delete view[name];
  Object.assign(view, opened.places, { table: tables[0].id, page: opened.list.page });
  if (opened.error) byId("view-error").textContent = opened.error;
}

export const viewButton = (changes, ...children) =>
  having(element("button", "link", ...children), { type: "button", "data-view": JSON.stringify(changes) });
