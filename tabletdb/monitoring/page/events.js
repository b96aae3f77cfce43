import { byId, element } from "./dom.js";
import { patch } from "./patch.js";
import { age, whole } from "./words.js";

const TONES = { split: "note", merged: "note", moved: "good", lost: "bad", recovered: "bad" };
const NAMES = { lost: "server lost", recovered: "failover" };

function item(group, now) {
  const name = (NAMES[group.kind] ?? group.kind) + (group.count > 1 ? ` ×${whole(group.count)}` : "");
  const kind = element("span", `pill ${TONES[group.kind] ?? "warn"}`, name);
  const time = element("time", "quiet", age(Math.max(now - group.time, 0)));
  time.title = new Date(group.time).toString();
  const more = group.more ? `and ${whole(group.more)} more: see tabletdb events TABLE` : "";
  return element(
    "li", "",
    element("div", "heading", kind, element("bdi", "", group.subject), time),
    ...[group.detail, ...group.lines, more].filter(Boolean).map((line) => element("p", "quiet", line)),
  );
}

export function drawEvents({ failures, events, now }) {
  const items = [...failures, ...events].map((group) => item(group, now));
  patch(byId("events"), ...(items.length ? items : [element("li", "quiet", "No splits, moves or failovers.")]));
}
