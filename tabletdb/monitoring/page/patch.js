// Redraws by changing only what differs, so that focus, selected text and scrolling outlast a refresh.

import { element } from "./dom.js";

function patchChildren(parent, children) {
  children.forEach((wanted, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(wanted);
    else if (present.nodeName !== wanted.nodeName) present.replaceWith(wanted);
    else if (present.nodeType === Node.TEXT_NODE) present.data === wanted.data || (present.data = wanted.data);
    else patchElement(present, wanted);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function patchElement(present, wanted) {
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === present.getAttribute(name)) continue;
    // The page's policy forbids setting a style as an attribute.
    if (name === "style") present.style.cssText = wanted.style.cssText;
    else if (value === null) present.removeAttribute(name);
    else present.setAttribute(name, value);
  }
  patchChildren(present, [...wanted.childNodes]);
}

// Elements are reused for other rows, so they carry what they do as data, and have no listeners of their own.
export function patch(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.view;
  patchChildren(parent, [...element("div", "", ...children).childNodes]);
  if (!focused) return;
  [...parent.querySelectorAll("button")].find((button) => button.dataset.view === focused)?.focus({ preventScroll: true });
}

export function having(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
