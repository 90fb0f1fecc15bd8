// The parts that the views are built of. Text from the module enters the page only as text nodes.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "title", "circle"]);
const CHUNK = 80;

// el("a.name.found", {onclick}, "text", child). Children that are false or null are left out.
function el(description, ...contents) {
  const [tag, ...classes] = description.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const each of contents.flat()) {
    if (each === false || each == null) continue;
    if (typeof each !== "object" || each instanceof Node) node.append(each);
    else {
      for (const [key, value] of Object.entries(each)) {
        if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
        else if (key === "style") Object.assign(node.style, value);
        else if (value != null) node.setAttribute(key, value);
      }
    }
  }
  return node;
}

const note = (text) => el("p.note", text);
const toggle = (label, key, pressed, onclick) =>
  el("button", { "aria-pressed": pressed, title: `Key: ${key}`, onclick }, label);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function bytes(size) {
  const power = size < 1024 ? 0 : Math.min(4, Math.floor(Math.log2(size) / 10));
  const value = size / 1024 ** power;
  return `${+value.toFixed(value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return `${(seconds * 1000).toFixed(seconds < 0.1 ? 1 : 0)} ms`;
}

// A scrolling pane that builds its rows a chunk at a time, when they come near the screen.
function lazyRows(description, items, render, rowHeight) {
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

  // Scroll to a row, and return it. The rows above are built first, so that it stays in place.
  pane.reveal = (at, block) => {
    const number = Math.floor(at / CHUNK);
    chunks.slice(Math.max(0, number - 1), number + 2).forEach(fill);
    const row = chunks[number].children[at % CHUNK];
    row.scrollIntoView({ block });
    return row;
  };
  return pane;
}

// A list beside a view. `choose` gets an item; the view then calls `mark` with the one it shows.
function picker(label, items, render, choose) {
  let current = -1;
  let marked = null;
  const row = (item) => el("div.item", { role: "option", onclick: () => choose(item) }, render(item));
  const pane = lazyRows("", items, row, 25);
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
