// Draws status.json. Names and keys enter the page only as text nodes, and the page's policy forbids any other way.

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const FEWEST_HEAT_ROWS = 20;
const HEAT_WIDTH = 1600;
const KEY_LABELS = 7;
// This much of a table's width is shared evenly, so that an empty tablet can be seen.
const EVEN_SHARE = 0.3;
// A table with only a trickle of requests stays cold.
const LEAST_PEAK = 10;
const HEAT = [[22, 24, 48], [72, 30, 110], [165, 45, 105], [236, 105, 50], [252, 220, 110]];
const OWNERS = ["#3d7fd9", "#2aa68a", "#e8a33d", "#9470d4", "#dd6b8f", "#58b7dd", "#8aab3c", "#a9795a"];
const NO_OWNER = "#9aa1ad";
const SERVER_TONES = { serving: "good", drained: "note", leaving: "warn", silent: "bad" };
const PEER_TONES = { live: "good", copying: "note", promoted: "quiet", needs_copy: "bad" };
const DIRECTIONS = { to: "to", from: "from", both: "both ways with" };
const EVENT_TONES = { split: "note", merged: "note", moved: "good", recovered: "bad" };

const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const rate = (number) => (number >= 0.05 && number < 10 ? number.toFixed(1) : whole(number));
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
const traffic = (item) => `${rate(item.reads)} reads/s · ${rate(item.writes)} writes/s`;
const isSettled = (state) => state === "serving" || state === "dormant";

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGTP"[power]}B` : `${bytes} B`;
}

function age(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s ago`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min ago`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h ago` : `${Math.round(seconds / 86400)} days ago`;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}

// A server keeps its colour for as long as the page is open.
const colours = new Map([["", NO_OWNER]]);
function colourOf(address) {
  if (!colours.has(address)) {
    const index = colours.size - 1;
    colours.set(address, OWNERS[index] ?? `hsl(${(index * 137.5) % 360} 50% ${42 + (index % 3) * 10}%)`);
  }
  return colours.get(address);
}

function heatColour(share) {
  const position = Math.sqrt(share) * (HEAT.length - 1);
  const low = Math.min(Math.floor(position), HEAT.length - 2);
  return `rgb(${HEAT[low].map((from, channel) => from + (HEAT[low + 1][channel] - from) * (position - low))})`;
}

function serverRow(server) {
  const swatch = styled(element("span", "swatch"), { background: colourOf(server.address) });
  const figures = [
    server.pid, whole(server.tablets), size(server.bytes), rate(server.reads), rate(server.writes), size(server.log_bytes),
  ];
  return element(
    "tr", "",
    element("td", "", swatch, server.address),
    element("td", SERVER_TONES[server.state], server.state),
    ...figures.map((figure) => element("td", "", figure)),
  );
}

function peerRow(link) {
  const isFailing = link.error && link.state !== "needs_copy";
  return element(
    "tr", "",
    element("td", "", element("bdi", "", link.table)),
    element("td", "", `${DIRECTIONS[link.direction]} `, element("bdi", "", link.address)),
    element("td", isFailing ? "warn" : PEER_TONES[link.state], link.state.replace("_", " ") + (isFailing ? ", failing" : "")),
    element("td", "", link.lag_seconds === null ? "–" : `${rate(link.lag_seconds)} s`),
    element("td", "", element("bdi", "", link.error)),
  );
}

function eventItem(event, now) {
  const kind = element("span", `pill ${EVENT_TONES[event.kind] ?? "warn"}`, event.kind === "recovered" ? "failover" : event.kind);
  const time = element("time", "quiet", age(Math.max(now - event.time, 0)));
  time.title = new Date(event.time).toString();
  const heading = element("div", "heading", kind, element("bdi", "", event.table), time);
  return element("li", "", heading, element("p", "quiet", event.detail));
}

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

function health(status) {
  if (!status.leading) return ["note", "Standby"];
  if (!status.servers.some((server) => server.state !== "silent")) return ["bad", "No tablet server answers"];
  const unsettled = Object.entries(status.states).filter(([state]) => !isSettled(state));
  const troubles = unsettled.map(([state, tablets]) => `${count(tablets, "tablet")} ${state}`);
  const silent = status.servers.filter((server) => server.state === "silent").length;
  if (silent) troubles.push(`${count(silent, "server")} silent`);
  const { needs_copy: broken, failing } = status.peers;
  if (broken) troubles.push(`${count(broken, "link")} in need of a new copy`);
  if (failing) troubles.push(`${count(failing, "link")} failing`);
  if (!troubles.length) return ["good", "All tablets served"];
  return [status.states.failed || broken ? "bad" : "warn", troubles.join(", ")];
}

function announce([tone, text], notices) {
  Object.assign(byId("health"), { className: `pill ${tone}`, textContent: text });
  byId("notices").replaceChildren(...notices.map((notice) => element("p", `notice ${tone}`, notice)));
}

function draw(status) {
  const { totals, times, tables, peers } = status;
  const standby = "This master is standing by. The cluster is on the status page of the master that leads.";
  announce(health(status), status.leading ? status.problems : [standby]);
  byId("about").textContent = `master ${status.master}${times.length ? ` · as of ${clock(times[0])}` : ""}`;
  document.querySelector("main").hidden = !status.leading;
  const figures = {
    "Servers": whole(status.servers.length),
    "Tables": whole(totals.tables),
    "Tablets": whole(totals.tablets),
    "Size": size(totals.bytes),
    "Rows read/s": rate(totals.reads),
    "Rows written/s": rate(totals.writes),
  };
  byId("totals").replaceChildren(
    ...Object.entries(figures).map(([name, figure]) => element("div", "", element("dt", "", name), element("dd", "", figure))));
  byId("servers").replaceChildren(...status.servers.map(serverRow));
  byId("replication").hidden = !peers.count;
  byId("peers").replaceChildren(...peers.links.map(peerRow));
  byId("peers-shown").textContent = peers.count > peers.links.length ? `the worst ${peers.links.length} of ${whole(peers.count)}` : "";
  byId("tables").replaceChildren(...tables.map((table) => tableFigure(table, times)));
  const some = status.found > tables.length ? `the busiest ${tables.length} of ${whole(status.found)}` : "";
  byId("found").textContent = status.found ? some : totals.tables ? "none by that name" : "none yet";
  const events = status.events.map((event) => eventItem(event, times[0]));
  byId("events").replaceChildren(...(events.length ? events : [element("li", "quiet", "No splits, moves or failovers.")]));
}

let timer;
let latest = 0;
async function refresh() {
  clearTimeout(timer);
  const number = ++latest;
  try {
    // Not relative to the whole address, since fetch refuses one that holds a password.
    const url = new URL("status.json", location.origin + location.pathname);
    url.searchParams.set("find", byId("find").value.trim());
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

byId("find").oninput = refresh;
byId("tables").onpointerleave = () => (byId("tip").hidden = true);
document.onvisibilitychange = refresh;
refresh();
