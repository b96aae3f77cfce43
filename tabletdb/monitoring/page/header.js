// The verdict at the top of the page. The master decides it, unless it is the master that does not answer.

import { byId, element } from "./dom.js";
import { patch } from "./patch.js";
import { clock, rate, size, whole } from "./words.js";

const MEANWHILE = "Tablets that are being served go on, but failovers, splits and admin calls wait for a master.";

function announce({ tone, text }, problems) {
  byId("health").className = `pill ${tone}`;
  patch(byId("health"), text);
  patch(byId("notices"), ...problems.map((problem) => element("p", `notice ${problem.tone}`, problem.text)));
}

export function announceSilence({ isGone, reason } = {}) {
  const cause = isGone
    ? "The master cannot be reached. Start it again, or open the page of another master."
    : "The master does not answer. See whether it is stopped, short of CPU or memory, or cut off.";
  const text = `${reason ? `The master answers: ${reason.trim()}.` : cause} ${MEANWHILE} This page is out of date, and keeps trying.`;
  document.body.classList.add("stale");
  announce({ tone: "bad", text: "No answer" }, [{ tone: "bad", text }]);
}

// Nothing that the token gave may stay, even hidden.
export function announceRefusal() {
  const text = "The master no longer accepts this page's token. Reload the page, and give an admin's token as the password.";
  byId("about").textContent = "";
  announce({ tone: "bad", text: "Token refused" }, [{ tone: "bad", text }]);
  document.body.replaceChildren(document.querySelector("header"), byId("notices"));
}

export function drawHeader(status) {
  document.body.classList.remove("stale");
  announce(status.health, status.problems);
  patch(byId("about"), `master ${status.master} · as of ${clock(status.now)}`);
  document.querySelector("main").hidden = !status.leading;
  drawTotals(status);
}

function drawTotals({ totals, servers }) {
  const sum = (figure) => servers.reduce((total, server) => total + (server[figure] ?? 0), 0);
  const figures = {
    "Servers": whole(servers.length),
    "Tables": whole(totals.tables),
    "Tablets": whole(totals.tablets),
    "Size": size(totals.bytes),
    "Rows read/s": rate(sum("reads")),
    "Rows written/s": rate(sum("writes")),
  };
  patch(
    byId("totals"),
    ...Object.entries(figures).map(([name, figure]) => element("div", "", element("dt", "", name), element("dd", "", figure))));
}
