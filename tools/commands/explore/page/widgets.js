// The parts that the views are built of.

const CHUNK = 40;

const note = (text) => el("p.note", text);
const button = (label, key, onclick, pressed) =>
  el("button", { "aria-pressed": pressed, title: key && `Key: ${key}`, onclick }, label);
const toggle = (label, key, option) => button(label, key, () => flip(option), isOn(option));
const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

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

// A figure, short enough for a tile.
function figure(key, value) {
  if (key.includes("bytes")) return bytes(value);
  if (/^(\w+_)?ns$/.test(key)) return duration(value / 1e9);
  const power = Math.min(6, Math.floor(Math.log10(Math.abs(value)) / 3));
  return Math.abs(value) < 1e9 ? count(value) : `${+(value / 1000 ** power).toPrecision(4)} ${"GTPE"[power - 3]}`;
}

// A pane whose scroll position is part of the address.
function scrolling(description, key, ...contents) {
  const pane = el(description, ...contents);
  const position = () => pane.scrollTop > 0 && [Math.round(pane.scrollTop)];
  return keeping(pane, key, position, (top) => (pane.scrollTop = +top));
}

// A scrolling pane that builds its rows a chunk at a time, when they come near the screen.
function lazyRows(description, key, items, render, rowHeight) {
  const pane = el(`div.scroll${description}`, { tabindex: 0 });
  const chunks = [];
  const fill = (chunk) => {
    if (chunk.firstChild) return;
    const first = chunks.indexOf(chunk) * CHUNK;
    chunk.append(...items.slice(first, first + CHUNK).map((each, at) => render(each, first + at)));
    chunk.style.height = "";
  };
  const watcher = new IntersectionObserver(
    (entries) => entries.forEach((each) => each.isIntersecting && fill(each.target)),
    { root: pane, rootMargin: "600px" },
  );
  for (let first = 0; first < items.length; first += CHUNK) {
    const height = `${Math.min(CHUNK, items.length - first) * rowHeight}px`;
    chunks.push(pane.appendChild(el("div", { style: { height } })));
    watcher.observe(chunks.at(-1));
  }
  if (chunks.length) fill(chunks[0]);

  // The rows around it are built too, so that it stays in place.
  pane.rowAt = (at) => {
    const number = Math.floor(at / CHUNK);
    chunks.slice(Math.max(0, number - 1), number + 2).forEach(fill);
    return chunks[number]?.children[at % CHUNK];
  };
  let hasMoved = false;
  pane.reveal = (at, block) => {
    const row = pane.rowAt(at);
    row.scrollIntoView({ block });
    hasMoved ||= pane.scrollTop > 0;
    return row;
  };

  // The top row and the pixels of it that are hidden, because rows wrap in a narrower window.
  const above = (node) => pane.getBoundingClientRect().top - node.getBoundingClientRect().top;
  const isReached = (node) => above(node) < node.offsetHeight;
  function position() {
    const chunk = (hasMoved || pane.scrollTop || pane.scrollLeft) && chunks.find(isReached);
    if (!chunk) return null;
    fill(chunk);
    const at = Math.max(0, [...chunk.children].findIndex(isReached));
    return [chunks.indexOf(chunk) * CHUNK + at, above(chunk.children[at]), pane.scrollLeft].map(Math.round);
  }
  function moveTo(at, hidden = 0, left = 0) {
    const row = pane.rowAt(+at);
    if (row) pane.scrollTo(+left, pane.scrollTop - above(row) + Math.min(+hidden, row.offsetHeight));
  }
  return keeping(pane, key, position, moveTo);
}

// A list beside a view. `choose` gets an item; the view then calls `mark` with the one it shows.
function picker(label, items, render, choose) {
  let current = -1;
  let marked = null;
  const row = (item) => el("div.item", { role: "option", onclick: () => choose(item) }, render(item));
  const pane = lazyRows("", "list", items, row, 25);
  pane.setAttribute("role", "listbox");
  pane.setAttribute("aria-label", label);
  if (!items.length) pane.append(note("Nothing matches."));
  pane.mark = (item) => {
    current = items.indexOf(item);
    marked?.removeAttribute("aria-selected");
    marked = current < 0 ? null : pane.reveal(current, "nearest");
    marked?.setAttribute("aria-selected", true);
  };
  pane.move = (by) => items.length && choose(items[clamp(current + by, 0, items.length - 1)]);
  return pane;
}

// The outline of a step chart with one unit of width for each value, in a box 100 high.
function steps(values) {
  const top = largest(values) || 1;
  const moves = values.map((value, at) => `V${(100 - (96 * value) / top).toFixed(2)}H${at + 1}`);
  return el("path.curve", { d: `M-1000000 200H0${moves.join("")}V200Z` });
}

// Where an event is across an element, from 0 to 1.
function across(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return clamp((event.clientX - box.left) / box.width, 0, 0.99999);
}
