// Asks for status.json, and has each part of the page draw it.

import { drawEvents } from "./events.js";
import { announceRefusal, announceSilence, drawHeader } from "./header.js";
import { drawPeers } from "./peers.js";
import { drawServers } from "./servers.js";
import { drawTables, tablesQuery, watchTables } from "./tables.js";

const LEAST_PAUSE_MS = 1000;
const MOST_PAUSE_MS = 3000;
// An answer this late is announced as missing, but is still awaited.
const OVERDUE_MS = 2500;
const PATIENCE_MS = 15000;
const REFUSED = [401, 403];

function draw(status) {
  for (const drawPart of [drawHeader, drawServers, drawPeers, drawTables, drawEvents]) drawPart(status);
}

let timer;
// Runs from the first request that is still unanswered, so that asking again does not put it off.
let overdue;
let latest = 0;
let isRefused = false;

async function ask() {
  // Not relative to the whole address, since fetch refuses one that holds a password.
  const url = new URL("status.json", location.origin + location.pathname);
  url.search = new URLSearchParams(tablesQuery());
  const response = await fetch(url, { headers: { "X-Requested-With": "fetch" }, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return { status: await response.json() };
  return { refused: REFUSED.includes(response.status), reason: await response.text() };
}

async function refresh() {
  clearTimeout(timer);
  if (isRefused) return;
  const number = ++latest;
  const begun = performance.now();
  overdue ??= setTimeout(announceSilence, OVERDUE_MS);
  const answer = await ask().catch((error) => ({ isGone: error.name !== "TimeoutError" }));
  if (number !== latest) return;
  clearTimeout(overdue);
  overdue = undefined;
  // A master that takes long over its answer is asked less often.
  const pause = Math.min(Math.max(4 * (performance.now() - begun), LEAST_PAUSE_MS), MOST_PAUSE_MS);
  timer = setTimeout(() => document.hidden || refresh(), pause);
  isRefused = answer.refused;
  if (answer.status) draw(answer.status);
  else if (isRefused) announceRefusal();
  else announceSilence(answer);
}

watchTables(refresh);
document.onvisibilitychange = refresh;
refresh();
