// Asks for status.json, and has each part of the page draw it.

import { byId } from "./dom.js";
import { drawEvents } from "./events.js";
import { announce, drawHeader } from "./header.js";
import { drawPeers } from "./peers.js";
import { drawServers } from "./servers.js";
import { drawTables, tablesQuery, watchTables } from "./tables.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;

function draw(status) {
  for (const drawPart of [drawHeader, drawServers, drawPeers, drawTables, drawEvents]) drawPart(status);
}

let timer;
let latest = 0;
async function refresh() {
  clearTimeout(timer);
  const number = ++latest;
  try {
    // Not relative to the whole address, since fetch refuses one that holds a password.
    const url = new URL("status.json", location.origin + location.pathname);
    url.search = new URLSearchParams(tablesQuery());
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(await response.text());
    const status = await response.json();
    if (number !== latest) return;
    // Drawing would take away text that is being selected.
    if (getSelection().isCollapsed) draw(status);
    else byId("about").textContent = "paused while text is selected";
    document.body.classList.remove("stale");
  } catch (error) {
    if (number !== latest) return;
    document.body.classList.add("stale");
    announce(["bad", "No answer"], [`This page is out of date, and keeps trying the master: ${error.message}`]);
  }
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

watchTables(refresh);
document.onvisibilitychange = refresh;
refresh();
