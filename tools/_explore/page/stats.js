// The figures of the result, the module's figures along the pipeline, and where the time went.

const SLOWEST = 15;
const figure = (key, value) => (key.includes("bytes") ? bytes(value) : count(value));

function statsView() {
  const { states, stats } = page.data;
  const points = page.data.steps.filter((step) => step.changed || !step.number);
  const backend = points.findIndex((step) => step.backend);
  const isListed = (name) => name.toLowerCase().includes(page.query);
  const isCollective = (key) => /^(all|collective|ragged|reduce)_/.test(key);
  let current = points.length - 1;

  const tiles = Object.entries(stats)
    .filter(([key, value]) => isListed(key) && (value || !isCollective(key)))
    .map(([key, value]) =>
      el("div.tile", { title: count(value) }, el("span.dim", key), el("b", figure(key, value))),
    );

  const charts = Object.keys(states[0].stats).flatMap((key) => {
    const values = points.map((step) => states[step.state].stats[key]);
    if (!isListed(key) || (isCollective(key) && !largest(values))) return [];
    const cursor = el("line.cursor", { y1: 0, y2: 100 });
    const reading = el("span.grow");
    const svg = el(
      "svg.chart",
      { viewBox: `0 0 ${points.length} 100`, preserveAspectRatio: "none", role: "img" },
      { "aria-label": `${key} along the pipeline`, onclick: open },
      { onpointermove: (event) => point(Math.floor(across(event) * points.length)) },
      steps(values),
      backend > 0 && el("line.boundary", { x1: backend, x2: backend, y1: 0, y2: 100 }),
      cursor,
    );
    const most = el("span.dim", `at most ${figure(key, largest(values))}`);
    const update = () => {
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, current + 0.5);
      const moved = current && values[current - 1] !== values[current];
      const before = moved ? `${figure(key, values[current - 1])} → ` : "";
      reading.textContent = before + figure(key, values[current]);
    };
    return [{ node: el("div", el("div.caption", el("b", key), reading, most), svg), update }];
  });

  const where = el("a", { onclick: open });
  function open() {
    go("passes", points[current].number);
  }
  function point(at) {
    current = clamp(at, 0, points.length - 1);
    where.textContent = points[current].name;
    charts.forEach((chart) => chart.update());
  }

  const totals = new Map();
  for (const step of page.data.steps.filter((each) => each.isPass)) {
    const name = step.name.split("@")[0];
    const total = totals.get(name) ?? { name, seconds: 0, runs: 0, changes: 0, slowest: step };
    total.seconds += step.seconds;
    total.runs += 1;
    total.changes += step.changed;
    if (step.seconds > total.slowest.seconds) total.slowest = step;
    totals.set(name, total);
  }
  const ranked = [...totals.values()].sort((a, b) => b.seconds - a.seconds);
  const times = ranked
    .filter((each) => isListed(each.name))
    .slice(0, SLOWEST)
    .map(({ name, seconds, runs, changes, slowest }) =>
      el(
        "tr",
        el("td", el("a", { href: `#passes/${slowest.number}` }, name)),
        el("td.dim.number", `${changes} of ${plural(runs, "run")} changed it`),
        el("td.number", duration(seconds)),
        el("td", el("div", { style: { width: `${(300 * seconds) / ranked[0].seconds}px` } })),
      ),
    );

  const spent = duration(ranked.reduce((sum, each) => sum + each.seconds, 0));
  const sheet = el(
    "div.scroll.sheet",
    { tabindex: 0 },
    tiles.length > 0 && [el("h2", "The result"), el("div.tiles", tiles)],
    charts.length > 0 && [
      el("h2", "Along the pipeline, at ", where),
      el("div.charts", charts.map((chart) => chart.node)),
      el("p.dim", "A step for each change.", backend > 0 && " The backend starts at the dashed line."),
    ],
    times.length > 0 && [el("h2", `The slowest passes, of ${spent} in all`), el("table.times", times)],
    !tiles.length && !charts.length && !times.length && note("Nothing matches."),
  );
  const keys = {
    ArrowLeft: ["An earlier pass", () => point(current - 1)],
    ArrowRight: ["A later pass", () => point(current + 1)],
    Enter: ["Its diff", open],
  };
  point(current);
  return { nodes: [sheet], show: () => [], keys, hint: "Figure or pass" };
}
