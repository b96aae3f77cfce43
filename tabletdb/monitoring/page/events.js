import { byId, element } from "./dom.js";
import { age } from "./words.js";

const EVENT_TONES = { split: "note", merged: "note", moved: "good", recovered: "bad" };

function eventItem(event, now) {
  const kind = element("span", `pill ${EVENT_TONES[event.kind] ?? "warn"}`, event.kind === "recovered" ? "failover" : event.kind);
  const time = element("time", "quiet", age(Math.max(now - event.time, 0)));
  time.title = new Date(event.time).toString();
  const heading = element("div", "heading", kind, element("bdi", "", event.table), time);
  return element("li", "", heading, element("p", "quiet", event.detail));
}

export function drawEvents(status) {
  const events = status.events.map((event) => eventItem(event, status.times[0]));
  byId("events").replaceChildren(...(events.length ? events : [element("li", "quiet", "No splits, moves or failovers.")]));
}
