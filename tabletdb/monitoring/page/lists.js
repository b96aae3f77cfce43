// The lists of tables, of the hottest tablets, and of the opened table's tablets.

import { colourOf } from "./colours.js";
import { byId, element, styled } from "./dom.js";
import { having, patch } from "./patch.js";
import { view, viewButton } from "./view.js";
import { count, isSettled, rate, size, whole } from "./words.js";

// Each heading, with the order that its first click asks for.
const ORDERS = {
  "Tablet": "id", "From": "start", "To": null, "Server": "server", "State": "-state", "Size": "-bytes",
  "Reads/s": "-reads", "Writes/s": "-writes",
};

// A phone shows the label before the value, in place of the table's headings.
const cell = (label, className, ...children) => having(element("td", className, ...children), { "data-label": label });
const figureCells = (item) =>
  [cell("Size", "number", size(item.bytes)), cell("Reads/s", "number", rate(item.reads)), cell("Writes/s", "number", rate(item.writes))];
const rangeCells = (tablet) =>
  [cell("From", "key", element("bdi", "", tablet.start || "(start)")), cell("To", "key", element("bdi", "", tablet.end || "(end)"))];
const row = (isChosen, ...cells) => element("tr", isChosen ? "chosen" : "", ...cells);

export const stateTone = (state) => (isSettled(state) ? "" : state === "failed" ? "bad" : "warn");
export const owner = (address) => [styled(element("span", "swatch"), { background: colourOf(address) }), address || "no server"];

function nameRow(table) {
  const [tone, state] = table.failed ? ["bad", `${whole(table.failed)} failed`]
    : table.unserved ? ["warn", `${whole(table.unserved)} not served`] : ["quiet", table.is_snapshot ? "shares files" : "serving"];
  return row(
    table.id === view.table,
    cell("", "name", viewButton({ table: table.id }, element("bdi", "", table.name))),
    cell("", tone, state), cell("Tablets", "number", whole(table.tablets)), ...figureCells(table),
  );
}

export function drawNames({ names, found, totals }) {
  patch(byId("names"), ...names.map(nameRow));
  byId("names-box").hidden = !found;
  const all = totals.tables + totals.snapshots;
  const kinds = count(totals.tables, "table") + (totals.snapshots ? ` and ${count(totals.snapshots, "snapshot")}` : "");
  const some = names.length < all ? `${whole(names.length)} of ${kinds}` : kinds;
  patch(byId("found"), found ? some : all ? "none by that name" : "none yet");
}

export function drawHottest({ hottest, opened }) {
  byId("hottest-box").hidden = !hottest.length;
  byId("none-hot").hidden = hottest.length > 0;
  patch(byId("hottest"), ...hottest.map((tablet) => row(
    tablet.id === opened?.tablet?.id,
    cell("Tablet", "", viewButton({ table: tablet.table, key: `id:${tablet.id}` }, tablet.id)),
    cell("Table", "name", element("bdi", "", tablet.name)),
    ...rangeCells(tablet), cell("", "", ...owner(tablet.server)), ...figureCells(tablet),
  )));
}

function heading([title, first], index) {
  const made = element("th", index > 4 ? "number" : first ? "" : "unsorted");
  const present = view.sort ?? "start";
  const field = first?.replace("-", "");
  const isSorted = present.replace("-", "") === field;
  if (isSorted) made.setAttribute("aria-sort", present === field ? "ascending" : "descending");
  const next = isSorted ? (present === field ? `-${field}` : field) : first;
  made.append(first ? viewButton({ sort: next, page: null }, title) : title);
  return made;
}

export function drawTabletList(opened) {
  const { rows = [], page = 0, pages = 0, first = 0, count: tablets = 0 } = opened?.list ?? {};
  patch(byId("tablet-headings"), ...Object.entries(ORDERS).map(heading));
  patch(byId("tablets"), ...rows.map((tablet) => row(
    tablet.id === opened.tablet?.id,
    cell("Tablet", "", viewButton({ key: `id:${tablet.id}` }, tablet.id)),
    ...rangeCells(tablet), cell("", "", ...owner(tablet.server)), cell("", stateTone(tablet.state), tablet.state),
    ...figureCells(tablet),
  )));
  const turn = (to, title) => having(viewButton({ page: Math.max(to, 0) }, title), { "aria-disabled": to < 0 || to >= pages });
  patch(
    byId("pages"),
    element("span", "quiet", `Tablets ${whole(first + 1)} to ${whole(first + rows.length)} of ${whole(tablets)}`),
    ...(pages > 1 ? [turn(page - 1, "Previous"), turn(page + 1, "Next")] : []),
  );
}
