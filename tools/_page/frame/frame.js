// Unpacks the data, and builds the frame around the views: tabs, search, messages and keys.
//
// A view has `nodes` for the page, `keys`, a `hint` for the search box, perhaps a `list`, and
// `show`, which takes the words of the address and returns those of what it really shows.

const page = {};
const byId = (id) => document.getElementById(id);
const emptyView = (text) => ({ nodes: [note(text)], show: () => [], keys: {}, hint: "" });
const showCommand = (command = page.data.command) => (byId("command").textContent = command);
let typing;

// JSON, and then the bulk of the data as plain texts.
async function unpack() {
  const text = atob(byId("data").textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const parts = (await new Response(stream).text()).split("\0");
  return [JSON.parse(parts[0]), parts.slice(1)];
}

function showFrame() {
  clearTimeout(typing);
  const [box, text] = [byId("search"), page.options.get("q") ?? ""];
  if (box.value !== text) box.value = text;
  box.placeholder = page.view.hint && `/  ${page.view.hint}`;
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.hash === `#${page.name}` ? "page" : null;
  byId("metadata").ariaPressed = isOn("metadata");
  showCommand();
}

function setTheme(theme) {
  page.theme = ["light", "dark"].includes(theme) ? theme : "";
  document.documentElement.style.colorScheme = page.theme;
}

function switchTheme() {
  const isDark = page.theme ? page.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(isDark ? "light" : "dark");
  writeAddress();
}

function showKeys() {
  const signs = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };
  const table = (keys) =>
    el(
      "table",
      Object.entries(keys).map(([key, [what]]) => el("tr", el("td", el("kbd", signs[key] ?? key)), el("td", what))),
    );
  byId("keys").replaceChildren(el("h2", "Everywhere"), table(KEYS), el("h2", "In this view"), table(page.view.keys));
  byId("keys").showModal();
}

const titleOf = (name) => name[0].toUpperCase() + name.slice(1);
const KEYS = {
  j: ["Down the list", () => page.view.list?.move(1)],
  k: ["Up the list", () => page.view.list?.move(-1)],
  "/": ["Search", () => byId("search").select()],
  Escape: ["End the search", () => byId("search").value && search("")],
  a: ["Show metadata and backend_config", () => flip("metadata")],
  t: ["Light or dark", switchTheme],
  "?": ["These keys", showKeys],
};

function searchAsTyped() {
  const { value } = byId("search");
  if (value !== (page.options.get("q") ?? "")) search(value);
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || byId("keys").open) return;
  if (target === byId("search")) {
    if (key === "Enter") searchAsTyped();
    if (key === "Enter" || key === "Escape") target.blur();
    if (key !== "Escape") return;
  }
  if (target.matches("select") || (key === "Enter" && target.matches("button, a"))) return;
  // The arrows scroll a pane of code that has the focus, and otherwise move in the list.
  const arrow = !target.closest(".code, .sheet, #messages") && { ArrowDown: "j", ArrowUp: "k" }[key];
  const action = page.view.keys[key] ?? KEYS[arrow || key];
  if (!action) return;
  event.preventDefault();
  action[1]();
}

const tab = (name, at) => link(titleOf(name), name, [], "", { title: `Key: ${at + 1}` });

// `views` makes each view, by its name. `load` takes the data in, and gives the errors to show.
async function build(views, load) {
  const errors = load(...(await unpack()));
  const { title, compiler, warnings } = page.data;
  page.views = new Map(Object.entries(views));
  Object.keys(views).forEach((name, at) => (KEYS[at + 1] = [titleOf(name), () => go(name)]));
  document.title = `${title} · hlo-lit`;
  byId("title").textContent = byId("title").title = title;
  byId("compiler").textContent = byId("compiler").title = compiler;
  byId("tabs").append(...Object.keys(views).map(tab));
  byId("messages").append(...errors.map((each) => el("pre.error", { role: "alert" }, each)));
  byId("messages").append(...warnings.map((each) => el("pre.warning", each)));

  byId("search").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(searchAsTyped, 120);
  });
  byId("metadata").addEventListener("click", KEYS.a[1]);
  byId("theme").addEventListener("click", switchTheme);
  byId("help").addEventListener("click", showKeys);
  byId("keys").addEventListener("click", () => byId("keys").close());
  byId("view").addEventListener("scroll", writeAddressSoon, true);
  addEventListener("hashchange", followAddress);
  addEventListener("keydown", onKey);
  followAddress();
}

addEventListener("error", ({ message }) => byId("messages").append(el("pre.error", `This page has failed: ${message}`)));
const start = (views, load) => build(views, load).catch(reportError);
