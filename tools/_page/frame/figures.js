// Writes figures. One that is not exact has one or both of its ends, and its reasons.

function bytes(size) {
  if (size < 0) return `−${bytes(-size)}`;
  const power = size < 1024 ? 0 : Math.min(4, Math.floor(Math.log2(size) / 10));
  const value = size / 1024 ** power;
  return `${+value.toFixed(value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  if (seconds < 1e-4) return `${+(seconds * 1e6).toPrecision(2)} µs`;
  return `${(seconds * 1000).toFixed(seconds < 0.1 ? 1 : 0)} ms`;
}

// Short enough for a tile.
function figure(key, value) {
  if (key.includes("bytes")) return bytes(value);
  if (/^(\w+_)?ns$/.test(key)) return duration(value / 1e9);
  const power = Math.min(6, Math.floor(Math.log10(Math.abs(value)) / 3));
  return Math.abs(value) < 1e9 ? count(value) : `${+(value / 1000 ** power).toPrecision(4)} ${"GTPE"[power - 3]}`;
}

// In the words of hlo-opt.
function ranged(value, show, unknown = "unknown") {
  if (!value.reasons) return show(value);
  const { at_least: least, at_most: most } = value;
  if (most === undefined) return least ? `at least ${show(least)}` : unknown;
  return least ? `between ${show(least)} and ${show(most)}` : `at most ${show(most)}`;
}

const shortly = (key, value) => ranged(value, (each) => figure(key, each));
const exactly = (value) => ranged(value, count);

// Each reason once, with the figures that it keeps from being exact.
function boundsSection(figures) {
  const pairs = figures.flatMap(([key, value]) => (value.reasons ?? []).map((reason) => ({ key, reason })));
  const row = ([reason, found]) => el("li", el("b", [...new Set(found.map(({ key }) => key))].join(", ")), ": ", reason);
  const rows = [...Map.groupBy(pairs, ({ reason }) => reason)].map(row);
  return rows.length > 0 && [el("h2", "Why some figures are only bounds"), el("ul.bounds", rows)];
}
