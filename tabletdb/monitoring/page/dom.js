// Names and keys enter the page only as text nodes, and the page's policy forbids any other way.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}
