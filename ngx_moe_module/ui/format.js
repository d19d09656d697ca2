// Numbers as people read them.

export const count = (n) => Math.round(n).toLocaleString("en");

export const rate = (n) => (n < 100 ? String(Number(n.toFixed(1))) : count(n));

export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${rate(n / 1024 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= s) ?? [1, "s"];
  return `${rate(seconds / size)} ${unit}`;
}
