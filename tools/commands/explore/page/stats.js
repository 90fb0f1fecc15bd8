// The figures and what makes them up, the figures along the pipeline, and the passes ranked.
// #stats/N/KEY reads the charts at step N, and explains the figure KEY.

const [SLOWEST, STRONGEST, LARGEST] = [15, 5, 8];

// Most modules have none of these, and a tile for each would hide the rest.
const isRare = (key) => /^(total_)?(all|collective|ragged|reduce|send|recv)_|^host_|_matmul_|_remats$|_callbacks$/.test(key);
const isTotal = (key) => /^total_|_matmul_|^estimated_/.test(key);
const leading = (items, most) => (isOn("all") ? items : items.slice(0, most));
const passLink = (step, text = step.label) => link(text, "passes", [step.number]);
const meter = (share) => el("td.meter", el("div", { style: { width: `${100 * share}%` } }));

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

function statsView() {
  const { stats, explanations, error, isWhole, canMeasure } = page.data;
  const listed = Object.entries(stats).filter(([key, value]) => holds(key) && (value !== 0 || isOn("all") || !isRare(key)));
  const explained = listed.map(([key]) => key).filter((key) => explanations[key]?.[2].length);
  const tiles = new Map(listed.map(([key, value]) => [key, tile(key, value)]));
  const charts = Object.keys(page.data.states[0].stats).flatMap((key) => chartOf(key, preview, (at) => choose(at)));
  const [where, parts, times] = [el("span"), el("div.parts"), timeRows()];
  let current, chosen;

  function tile(key, value) {
    const title = [exactly(value), ...(value.reasons ?? [])].join("\n");
    const name = key.split(/(?<=_)/).flatMap((word) => [word, el("wbr")]);
    const contents = [{ title }, el("span.dim", name), el("b", shortly(key, value))];
    const kind = value.reasons ? ".tile.bound" : ".tile";
    return explained.includes(key) ? el(`button${kind}`, { onclick: () => explain(key) }, contents) : el(`div${kind}`, contents);
  }

  function explain(key) {
    stay(page.changes[current].number, key);
    parts.scrollIntoView({ block: "nearest" });
  }
  const choose = (at) => stay(page.changes[clamp(at, 0, page.changes.length - 1)].number, chosen);
  function preview(at = current) {
    where.replaceChildren(passLink(page.changes[at]));
    charts.forEach((chart) => chart.point(at));
  }

  function show(number, key) {
    current = (page.data.steps[numberIn(number)] ?? page.changes.at(-1)).state;
    chosen = [key, "peak_bytes"].find((each) => explained.includes(each)) ?? explained[0];
    for (const each of explained) tiles.get(each).ariaPressed = each === chosen;
    parts.replaceChildren(...(chosen ? contributors(chosen) : []));
    preview();
    if (canMeasure) showCommandWith("--stage=stats");
    return [page.changes[current].number, ...(chosen ? [chosen] : [])];
  }

  const group = (heading, isMember, remark) => {
    const members = [...tiles].flatMap(([key, node]) => (isMember(key) ? [node] : []));
    return members.length > 0 && [el("h2", heading), remark && el("p.dim", remark), el("div.tiles", members)];
  };
  const [heading, remark] = error
    ? ["Partial figures", "The compile failed. These describe the module as far as it got."]
    : isWhole
      ? ["The result", null]
      : ["Figures of the HLO", "These describe the module after the last pass that ran. No code was generated."];
  const spent = duration(timedSteps().reduce((sum, step) => sum + step.seconds, 0));
  const isEmpty = !tiles.size && !charts.length && !times.length;
  const sheet = scrolling(
    "div.scroll.sheet",
    "sheet",
    el("div.corner", toggle("All rows", "u", "all")),
    group(heading, (key) => !isTotal(key), remark),
    group("Totals of one call", isTotal, "These count every round of a loop."),
    boundsSection(listed),
    parts,
    charts.length > 0 && [
      el("h2", "Along the pipeline, at ", where),
      el("p.dim", "A step for each change to the live code, and below it the passes with the largest effect. A dashed line starts the backend."),
      el("div.charts", charts.map((chart) => chart.node)),
    ],
    times.length > 0 && [el("h2", `The slowest passes, of ${spent} in all`), el("table.times", times)],
    isEmpty && note("Nothing matches."),
  );
  const keys = {
    ArrowLeft: ["An earlier pass", () => choose(current - 1)],
    ArrowRight: ["A later pass", () => choose(current + 1)],
    Enter: ["Its diff", () => go("passes", [page.changes[current].number])],
    u: ["Every figure and row", () => flip("all")],
  };
  return { nodes: [sheet], show, keys, hint: "Figure or pass" };
}

function contributors(key) {
  const [title, unit, found] = page.data.explanations[key];
  const state = page.data.reached["hlo-backend"];
  const row = ([amount, times, shape, name, opName, place, remark]) => {
    const home = homesIn(moduleAt(state)).get(name);
    return el(
      "tr",
      el("td.number", shortly(unit, amount)),
      el("td.number.dim", times === 1 ? "" : `× ${ranged(times, count, "?")}`),
      el("td", home ? link(name, "graph", [page.changes[state].number, name]) : name),
      el("td.dim", shape),
      el("td", home ? originOf(state, home.row) : place, " ", el("span.dim", opName), remark && el("div.dim", remark)),
    );
  };
  return [el("h2", `${title} (${key})`), el("table", leading(found, LARGEST).map(row))];
}

// A figure along the pipeline, and the passes ranked by how far they moved it.
function chartOf(key, preview, choose) {
  const values = page.data.states.map((state) => state.stats[key]);
  const moves = page.changes.slice(1).map((step) => ({ step, by: values[step.state] - values[step.state - 1] }));
  const ranked = moves.filter(({ by }) => by).sort((a, b) => Math.abs(b.by) - Math.abs(a.by));
  const listed = ranked.filter(({ step }) => holds(key) || holds(step.label));
  if (!(holds(key) || listed.length) || (isRare(key) && !largest(values))) return [];

  const backend = page.changes.findIndex((step) => step.backend);
  const [cursor, reading] = [el("line.cursor", { y1: 0, y2: 100 }), el("span.grow")];
  const under = (event) => Math.floor(across(event) * values.length);
  const svg = el(
    "svg.chart",
    { viewBox: `0 0 ${values.length} 100`, preserveAspectRatio: "none", role: "img" },
    { "aria-label": `${key} along the pipeline`, onclick: (event) => choose(under(event)) },
    { onpointermove: (event) => preview(under(event)), onpointerleave: () => preview() },
    steps(values),
    backend > 0 && el("line.boundary", { x1: backend, x2: backend, y1: 0, y2: 100 }),
    cursor,
  );
  const row = ({ step, by }) =>
    el(
      "tr",
      el("td", passLink(step)),
      el("td.number", `${by > 0 ? "+" : "−"}${figure(key, Math.abs(by))}`),
      meter(Math.abs(by / ranked[0].by)),
    );
  const caption = el("div.caption", el("b", key), reading, el("span.dim", `highest: ${figure(key, largest(values))}`));
  const point = (at) => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, at + 0.5);
    const before = at && values[at - 1] !== values[at] ? `${figure(key, values[at - 1])} → ` : "";
    reading.textContent = before + figure(key, values[at]);
  };
  return [{ node: el("div", caption, svg, el("table.effects", leading(listed, STRONGEST).map(row))), point }];
}

// The passes, and what XLA was doing if it failed outside them.
function timedSteps() {
  const { steps, error, failedIn, unfinished } = page.data;
  const last = steps.at(-1);
  const outside = { ...last, name: `(${failedIn || "no pass"})`, seconds: unfinished, changed: false, isUnfinished: true };
  return [...steps.filter((each) => each.isPass), ...(error && !last.isUnfinished ? [outside] : [])];
}

function timeRows() {
  const totals = new Map();
  for (const step of timedSteps()) {
    const name = step.name.split("@")[0];
    const total = totals.get(name) ?? { name, seconds: 0, runs: 0, changes: 0, slowest: step };
    total.seconds += step.seconds;
    total.runs += 1;
    total.changes += step.changed;
    total.isUnfinished = step.isUnfinished;
    if (step.seconds > total.slowest.seconds) total.slowest = step;
    totals.set(name, total);
  }
  const ranked = [...totals.values()].sort((a, b) => b.seconds - a.seconds);
  const row = ({ name, seconds, runs, changes, slowest, isUnfinished }) =>
    el(
      "tr",
      el("td", passLink(slowest, name)),
      isUnfinished ? el("td.minus.number", "did not finish") : el("td.dim.number", `${changes} of ${plural(runs, "run")} changed it`),
      el("td.number", duration(seconds)),
      meter(seconds / ranked[0].seconds),
    );
  return leading(ranked.filter((each) => holds(each.name)), SLOWEST).map(row);
}
