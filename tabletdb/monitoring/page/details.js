// The chosen tablet, with its keys and commands ready to paste.

import { byId, element } from "./dom.js";
import { owner, stateTone } from "./lists.js";
import { having, patch } from "./patch.js";
import { viewButton } from "./view.js";
import { age, size, traffic } from "./words.js";

const COPIED_MS = 1500;

const fact = (name, ...children) => element("div", "", element("dt", "", name), element("dd", "", ...children));

function pasteable(name, text) {
  const copy = having(element("button", "copy", "Copy"), { "type": "button", "aria-label": `Copy: ${name}` });
  return fact(name, element("code", "", text), copy);
}

export function drawDetails(tablet, now) {
  const details = byId("details");
  details.hidden = !tablet;
  if (!tablet) return patch(details);
  const events = tablet.events.map((event) => element("p", "", `${age(Math.max(now - event.time, 0))}, ${event.kind}: ${event.detail}`));
  patch(
    details,
    element(
      "div", "heading",
      element("h4", "", `Tablet ${tablet.id}`),
      element("span", stateTone(tablet.state), tablet.state + (tablet.error && `: ${tablet.error}`)),
      element("span", "", ...owner(tablet.server)),
      element("span", "quiet", `${size(tablet.bytes)} · ${traffic(tablet)}`),
      viewButton({ key: null }, "Close"),
    ),
    element(
      "dl", "",
      pasteable("From", tablet.start_word),
      tablet.end_word === null ? fact("Up to", "the end of the table") : pasteable("Up to", tablet.end_word),
      ...tablet.commands.map(({ purpose, line }) => pasteable(purpose, line)),
      ...(events.length ? [fact("Events", element("div", "quiet", ...events))] : []),
    ),
  );
}

export function watchDetails() {
  byId("details").onclick = async ({ target }) => {
    if (!target.matches(".copy")) return;
    const code = target.previousSibling;
    // Browsers lend the clipboard only to HTTPS and localhost, and may refuse. The text is then left selected.
    const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    if (!isCopied) getSelection().selectAllChildren(code);
    target.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => target.matches(".copy") && (target.textContent = "Copy"), COPIED_MS);
  };
}
