// Figures and states as people read them.

export const whole = (number) => Math.round(number).toLocaleString("en");
export const rate = (number) => (number >= 0.05 && number < 10 ? number.toFixed(1) : whole(number));
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const traffic = (item) => `${rate(item.reads)} reads/s · ${rate(item.writes)} writes/s`;
export const isSettled = (state) => state === "serving" || state === "dormant";

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGTP"[power]}B` : `${bytes} B`;
}

export function age(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s ago`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min ago`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h ago` : `${Math.round(seconds / 86400)} days ago`;
}
