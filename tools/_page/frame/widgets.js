// The parts that the views are built of.

const CHUNK = 40;

const note = (text) => el("p.note", text);
const button = (label, key, onclick, pressed) =>
  el("button", { "aria-pressed": pressed, title: key && `Key: ${key}`, onclick }, label);
const toggle = (label, key, option) => button(label, key, () => flip(option), isOn(option));
// Text that acts as a button, and wraps as text does.
function action(description, onclick, ...contents) {
  const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), onclick());
  return el(description, { role: "button", tabindex: 0, onclick, onkeydown }, ...contents);
}
// For what takes the place of the element that had the focus, so that Tab goes on from there.
const focusOn = (node) => Object.assign(node, { tabIndex: -1 }).focus({ preventScroll: true });
const count = (number) => number.toLocaleString("en-US");
const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

// Keeps the results of a function of one argument, or the last `limit` of them.
function remembered(compute, limit = Infinity) {
  const known = new Map();
  return (key) => {
    if (!known.has(key)) {
      if (known.size >= limit) known.delete(known.keys().next().value);
      known.set(key, compute(key));
    }
    return known.get(key);
  };
}

// Whether a text holds the search text.
const holds = (text = "") => patternOf(page.query).any.test(text);
const patternOf = remembered((query) => {
  const source = query.replace(/\W/g, "\\$&");
  return { any: new RegExp(source, "i"), every: new RegExp(source, "gi") };
}, 1);

// A pane whose scroll position is part of the address.
function scrolling(description, key, ...contents) {
  const pane = el(description, { tabindex: 0 }, ...contents);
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
  // `offset` is the place in the row's text to mark.
  pane.redraw = (at, offset) => {
    const row = render(items[at], at, offset);
    pane.rowAt(at).replaceWith(row);
    return row;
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
  let clicked = null;
  const row = (item) => el("div.item", { role: "option", onclick: () => choose((clicked = item)) }, render(item));
  const pane = lazyRows("", "list", items, row, 25);
  pane.setAttribute("role", items.length ? "listbox" : "group");
  pane.setAttribute("aria-label", label);
  if (!items.length) pane.append(note("Nothing matches."));
  pane.mark = (item) => {
    current = items.indexOf(item);
    marked?.removeAttribute("aria-selected");
    // A row must not move from under the pointer.
    marked = current < 0 ? null : item === clicked ? pane.rowAt(current) : pane.reveal(current, "nearest");
    clicked = null;
    marked?.setAttribute("aria-selected", true);
  };
  pane.move = (by) => items.length && choose(items[clamp(current + by, 0, items.length - 1)]);
  return pane;
}
