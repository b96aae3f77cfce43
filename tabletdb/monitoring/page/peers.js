import { byId, element } from "./dom.js";
import { patch } from "./patch.js";
import { rate, whole } from "./words.js";

const PEER_TONES = { live: "good", copying: "note", promoted: "quiet", needs_copy: "bad" };
const DIRECTIONS = { to: "to", from: "from", both: "both ways with" };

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

export function drawPeers({ peers }) {
  byId("replication").hidden = !peers.count;
  patch(byId("peers"), ...peers.links.map(peerRow));
  byId("peers-shown").textContent = peers.count > peers.links.length ? `the worst ${peers.links.length} of ${whole(peers.count)}` : "";
}
