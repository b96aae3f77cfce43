import { colourOf } from "./colours.js";
import { byId, element, styled } from "./dom.js";
import { patch } from "./patch.js";
import { rate, size, whole } from "./words.js";

const SERVER_TONES = { starting: "note", serving: "good", drained: "note", leaving: "warn", silent: "bad" };

function serverRow(server) {
  const swatch = styled(element("span", "swatch"), { background: colourOf(server.address) });
  const rates = [server.reads, server.writes].map((figure) => (figure === null ? "–" : rate(figure)));
  const figures = [
    server.pid ?? "–", whole(server.tablets), size(server.bytes), ...rates, size(server.log_bytes),
  ];
  return element(
    "tr", "",
    element("td", "", swatch, server.address),
    server.refuses_writes ? element("td", "bad", "refusing writes") : element("td", SERVER_TONES[server.state], server.state),
    ...figures.map((figure) => element("td", "", figure)),
  );
}

export function drawServers(status) {
  patch(byId("servers"), ...status.servers.map(serverRow));
}
