// Unpacks the data, and leads from the address and the keys to the views.
//
// A view has `nodes` for the page, `keys`, a `hint` for the search box, perhaps a `list`, and
// `show`, which takes the words of the address and returns those of what it really shows.

const VIEWS = new Map([
  ["passes", passesView],
  ["stats", statsView],
  ["graph", graphView],
  ["buffers", buffersView],
  ["fusions", fusionsView],
]);
const page = { data: null, kernels: null, query: "", unfolded: false, name: null, view: null };
const lastShown = new Map();
const byId = (id) => document.getElementById(id);
const emptyView = (text) => ({ nodes: [note(text)], show: () => [], keys: {}, hint: "" });
const addressOf = (words) => `#${words.join("/")}`;

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

// Views may wait for their data, so each change of the page waits for the one before.
let pending = Promise.resolve();
function display(words, afresh) {
  const work = async () => {
    const [wanted, ...rest] = words ?? [page.name];
    const name = VIEWS.has(wanted) ? wanted : "passes";
    if (page.name && name !== page.name) page.query = byId("search").value = "";
    if (afresh || name !== page.name) {
      page.view = await VIEWS.get(name)();
      page.name = name;
      byId("view").replaceChildren(...page.view.nodes);
      byId("search").placeholder = page.view.hint && `/  ${page.view.hint}`;
      for (const tab of byId("tabs").children) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
    }
    lastShown.set(name, page.view.show(...(rest.length ? rest : (lastShown.get(name) ?? []))));
    history.replaceState(null, "", addressOf([name, ...lastShown.get(name)]));
  };
  pending = pending.then(work).catch(report);
}

// A jump that the browser's Back button undoes, and a move that it does not.
function go(...words) {
  history.pushState(null, "", addressOf(words));
  display(words);
}
const stay = (...words) => display(words);
const rebuild = () => display(null, true);
const followAddress = () => display(location.hash.slice(1).split("/"));

function report(error) {
  byId("messages").append(el("pre.error", `This page has failed: ${error}`));
  reportError(error);
}

function search(text) {
  byId("search").value = text;
  page.query = text.trim().toLowerCase();
  rebuild();
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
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
  ...Object.fromEntries([...VIEWS.keys()].map((name, at) => [at + 1, [titleOf(name), () => go(name)]])),
  j: ["Down the list", () => page.view.list?.move(1)],
  k: ["Up the list", () => page.view.list?.move(-1)],
  "/": ["Search", () => byId("search").select()],
  Escape: ["End the search", () => page.query && search("")],
  a: ["Show metadata and backend_config", () => rebuild((page.unfolded = !page.unfolded))],
  t: ["Light or dark", switchTheme],
  "?": ["These keys", showKeys],
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  if (target === byId("search")) {
    if (key === "Enter" || key === "Escape") target.blur();
    if (key !== "Escape") return;
  }
  if (target.matches("select") || (key === "Enter" && target.matches("button, a"))) return;
  // The arrows scroll a pane of code that has the focus, and otherwise move in the list.
  const arrow = !target.matches(".code, .sheet") && { ArrowDown: "j", ArrowUp: "k" }[key];
  const action = page.view.keys[key] ?? KEYS[arrow || key];
  if (!action) return;
  event.preventDefault();
  action[1]();
}

async function start() {
  // The lines are most of the data, and follow the rest as plain text.
  const [facts, ...lines] = (await unpack("compile")).split("\n");
  const data = (page.data = { ...JSON.parse(facts), lines });
  page.kernels = new Map(data.kernels);
  data.steps.unshift({ name: "", seconds: 0, state: 0 });
  data.steps.forEach((step, number) => {
    const changed = number > 0 && step.state !== data.steps[number - 1].state;
    const name = step.name || (number ? "(between passes)" : "(the input)");
    Object.assign(step, { number, changed, name, isPass: Boolean(step.name) });
  });

  document.title = `${data.title} · hlo-lit`;
  byId("title").textContent = byId("title").title = data.title;
  byId("compiler").textContent = data.compiler.join(" · ");
  byId("command").textContent = data.command;
  byId("tabs").append(
    ...[...VIEWS.keys()].map((name, at) => el("a", { href: `#${name}`, title: `Key: ${at + 1}` }, titleOf(name))),
  );
  if (data.error) byId("messages").append(el("pre.error", { role: "alert" }, data.error));
  byId("messages").append(...data.warnings.map((each) => el("pre.warning", each)));

  let typing;
  byId("search").addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => search(target.value), 120);
  });
  byId("theme").addEventListener("click", switchTheme);
  byId("help").addEventListener("click", showKeys);
  byId("keys").addEventListener("click", () => byId("keys").close());
  addEventListener("hashchange", followAddress);
  followAddress();
  await pending;
  addEventListener("keydown", onKey);
}

start().catch(report);
