import { byId, element } from "./dom.js";
import { clock, count, isSettled, rate, size, whole } from "./words.js";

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

export function announce([tone, text], notices) {
  Object.assign(byId("health"), { className: `pill ${tone}`, textContent: text });
  byId("notices").replaceChildren(...notices.map((notice) => element("p", `notice ${tone}`, notice)));
}

export function drawHeader(status) {
  const { totals, times } = status;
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
}
