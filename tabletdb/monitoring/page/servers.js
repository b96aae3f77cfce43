import { colourOf } from "./colours.js";
import { byId, element, styled } from "./dom.js";
import { rate, size, whole } from "./words.js";

const SERVER_TONES = { serving: "good", drained: "note", leaving: "warn", silent: "bad" };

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

export function drawServers(status) {
  byId("servers").replaceChildren(...status.servers.map(serverRow));
}
