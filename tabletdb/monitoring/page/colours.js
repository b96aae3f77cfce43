const HEAT = [[22, 24, 48], [72, 30, 110], [165, 45, 105], [236, 105, 50], [252, 220, 110]];
const OWNERS = ["#3d7fd9", "#2aa68a", "#e8a33d", "#9470d4", "#dd6b8f", "#58b7dd", "#8aab3c", "#a9795a"];
const NO_OWNER = "#9aa1ad";

// A server keeps its colour for as long as the page is open.
const colours = new Map([["", NO_OWNER]]);
export function colourOf(address) {
  if (!colours.has(address)) {
    const index = colours.size - 1;
    colours.set(address, OWNERS[index] ?? `hsl(${(index * 137.5) % 360} 50% ${42 + (index % 3) * 10}%)`);
  }
  return colours.get(address);
}

export function heatColour(share) {
  const position = Math.sqrt(share) * (HEAT.length - 1);
  const low = Math.min(Math.floor(position), HEAT.length - 2);
  return `rgb(${HEAT[low].map((from, channel) => from + (HEAT[low + 1][channel] - from) * (position - low))})`;
}
