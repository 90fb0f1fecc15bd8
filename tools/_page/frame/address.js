// The reader's place, which the address holds whole: #VIEW/WORD/WORD?OPTION=VALUE&...
//
// The words say what is chosen. The options are the search `q`, the theme, the toggles that are on,
// the lines that are unfolded, and under names that start with "at." the positions of panes, marks
// and drawings.

const POSITION = "at.";
const lastPlaces = new Map();
let [written, writing] = [null, null];

const isOn = (option) => page.options.has(option);
const only = (options, isKept) => new URLSearchParams([...options].filter(([key]) => isKept(key)));
const unplaced = (options) => only(options, (key) => !key.startsWith(POSITION));

// The number in a word of the address, which anyone may have typed.
const numberIn = (word) => (/^\d+$/.test(word) ? +word : undefined);

// Keeps a position in the address. `read` gives its values or nothing, and `restore` takes them.
function keeping(node, key, read, restore) {
  node.classList.add("kept");
  return Object.assign(node, { kept: { key: POSITION + key, read, restore } });
}
const positions = () => [...byId("view").querySelectorAll(".kept")].map((node) => node.kept);

function writeAddress() {
  clearTimeout(writing);
  writing = null;
  // The reader has gone to another address, which is about to be shown.
  if (location.hash !== written) return;
  page.options = only(unplaced(page.options), (key) => key !== "theme");
  if (page.theme) page.options.set("theme", page.theme);
  for (const { key, read } of positions()) {
    const values = read();
    if (values) page.options.set(key, values.join(","));
  }
  lastPlaces.set(page.name, { words: page.words, options: page.options });
  const query = String(page.options).replaceAll("%2C", ",").replace(/=(?=&|$)/g, "");
  const address = `#${[page.name, ...page.words].join("/")}${query && `?${query}`}`;
  try {
    if (address !== written) history.replaceState(null, "", address);
  } catch {
    writeAddressSoon(); // Browsers limit how often the address may change.
  }
  written = location.hash;
}

function writeAddressSoon() {
  clearTimeout(writing);
  writing = setTimeout(writeAddress, 100);
}

// Builds a view afresh.
function display(name, words, options) {
  Object.assign(page, { name, options, query: (options.get("q") ?? "").trim().toLowerCase() });
  page.view = page.views.get(name)();
  showFrame();
  byId("view").replaceChildren(...page.view.nodes);
  page.words = page.view.show(...words);
  for (const { key, restore } of positions()) if (options.has(key)) restore(...options.get(key).split(","));
  writeAddress();
}

function followAddress() {
  written = location.hash;
  const [, path, query] = /^#?([^?]*)\??(.*)/.exec(written);
  // Unlike decodeURIComponent, this takes any text.
  const [name, ...words] = new URLSearchParams(`path=${path}`).get("path").split("/");
  const options = new URLSearchParams(query);
  // Going back does not undo a choice of theme.
  if (!page.theme) setTheme(options.get("theme"));
  display(page.views.has(name) ? name : [...page.views.keys()][0], words, options);
}

// A move within a view, which the browser's Back button does not undo.
function stay(...words) {
  page.words = page.view.show(...words);
  writeAddress();
}

// A jump, which it does. With no words, it leads to where the reader last was in that view.
function go(name, words = [], query = "") {
  if (name === page.name && !words.length) return;
  writeAddress();
  history.pushState(null, "", `#${[name, ...words].join("/")}`);
  written = location.hash;
  if (name === page.name) return stay(...words);
  const last = lastPlaces.get(name) ?? { words: [], options: [] };
  const isKept = (key) => key !== "metadata" && !(words.length && (key === "q" || key.startsWith(POSITION)));
  const options = only(last.options, isKept);
  if (isOn("metadata")) options.set("metadata", "");
  if (query) options.set("q", query);
  display(name, words.length ? words : last.words, options);
}

// A link to a view, which the keyboard reaches and which may also be opened in another tab.
function link(contents, name, words = [], query = "", ...rest) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(name, words, query);
  };
  const href = `#${[name, ...words].join("/")}${query && `?q=${encodeURIComponent(query)}`}`;
  return el("a", { href, onclick }, ...rest, contents);
}

// Sets an option, or drops it for null. A change to which rows there are loses their positions.
function setOption(option, value, keepsRows) {
  writeAddress();
  const options = keepsRows ? page.options : unplaced(page.options);
  if (value === null) options.delete(option);
  else options.set(option, value);
  display(page.name, page.words, options);
}

const flip = (option) => setOption(option, isOn(option) ? null : "", !["all", "whole", "temporaries"].includes(option));
const search = (text) => setOption("q", text || null, false);
