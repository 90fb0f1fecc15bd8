// The passes, each with its time and its diff. #passes/N shows step N; step 0 is the input.

const passSettings = { all: false, whole: false };

function passesView() {
  const { steps, error, running } = page.data;
  const touches = (step) => {
    if (!step.number) return linesOf(0).some(matches);
    return step.changed && Object.values(changeTo(step.state)).some((lines) => lines.some(matches));
  };
  const isNamed = (step) => step.name.toLowerCase().includes(page.query);
  const listed = steps.filter((step) =>
    page.query ? isNamed(step) || touches(step) : passSettings.all || step.changed || !step.number,
  );
  const slowest = largest(steps.map((step) => step.seconds)) || 1;
  const list = picker("Passes", listed, describe, (step) => stay("passes", step.number));
  const content = el("section");
  let shown, rows, pane, stop, marked;

  function describe(step) {
    const { added = [], removed = [] } = step.changed ? changeTo(step.state) : {};
    return [
      el(`span.grow.cut${step.changed || !step.number ? "" : ".dim"}`, { title: step.name }, step.name),
      added.length > 0 && el("span.plus", `+${count(added.length)}`),
      removed.length > 0 && el("span.minus", `−${count(removed.length)}`),
      el("span.time.dim.number", step.isPass ? duration(step.seconds) : ""),
      el("span.share", { style: { width: `${(54 * step.seconds) / slowest}px` } }),
    ];
  }

  function render(row) {
    if (row.blank) return el("div.row");
    if (row.hidden) {
      const open = () => gap.replaceChildren(...opened(row.hidden));
      const gap = el("div", el("div.row.gap", { onclick: open }, `⋯ ${plural(row.hidden.length, "line")}`));
      return gap;
    }
    const { lines } = page.data;
    const earlier = row.mark === "-" && !row.other;
    const link = (name) => go("graph", shown.number - earlier, name);
    return codeRow(lines[row.line], "hlo", { mark: row.mark, other: lines[row.other], link });
  }

  // A long gap opens a part at a time.
  const opened = (hidden) =>
    [...hidden.slice(0, 200), ...(hidden.length > 200 ? [{ hidden: hidden.slice(200) }] : [])].map(render);

  function show(number) {
    shown = steps[number] ?? listed.find((step) => step.changed) ?? steps[0];
    if (page.query && !listed.includes(shown)) shown = listed[0] ?? shown;
    list.mark(shown);
    const asDiff = shown.changed && !passSettings.whole;
    if (asDiff) {
      const isWanted = (row) => isNamed(shown) || matches(row.line) || (row.other && matches(row.other));
      rows = diffTo(shown.state, isWanted);
    } else {
      const added = new Set(shown.changed ? changeTo(shown.state).added : []);
      rows = linesOf(shown.state).map((line) => ({ line, mark: added.has(line) ? "+" : null }));
    }
    pane = lazyRows(".code", rows, render, 18);
    if (!rows.length) pane.append(note("Only the order in which the module is printed has changed."));
    const facts = [
      shown.isPass && duration(shown.seconds),
      shown.backend && "in the backend",
      shown.number && !shown.changed && "changed nothing",
      ...(shown.changed ? statChanges(shown.state) : []),
    ];
    const bar = el(
      "div.bar",
      el("h2", shown.name),
      el("span.dim.grow.cut", facts.filter(Boolean).join(" · ")),
      shown.changed && toggle("Whole module", "m", passSettings.whole, keys.m[1]),
      el("button", { onclick: keys.g[1], title: "Key: g" }, "Graph"),
    );
    content.replaceChildren(bar, pane);
    stop = -1;
    if (page.query && !isNamed(shown)) jump(1);
    return [shown.number];
  }

  // To the next match if there is a search, or else to the next change.
  function jump(by) {
    const searching = page.query && !isNamed(shown);
    const isStop = (row, at) =>
      searching ? row.line !== undefined && matches(row.line) : row.mark && !rows[at - 1]?.mark;
    const stops = rows.flatMap((row, at) => (isStop(row, at) ? [at] : []));
    const next = by > 0 ? stops.find((at) => at > stop) : stops.findLast((at) => at < stop);
    if (next === undefined) return;
    marked?.classList.remove("current");
    marked = pane.reveal((stop = next), "center");
    marked.classList.add("current");
  }

  const flip = (setting) => () => {
    passSettings[setting] = !passSettings[setting];
    rebuild();
  };
  const keys = {
    n: ["Next change or match", () => jump(1)],
    p: ["Previous change or match", () => jump(-1)],
    m: ["The whole module, or the diff", flip("whole")],
    u: ["Also the passes that changed nothing", flip("all")],
    g: ["The graph after this pass", () => go("graph", shown.number)],
  };
  const passes = steps.filter((step) => step.isPass);
  const summary = page.query
    ? `${count(listed.length)} with a matching name or change`
    : `${count(passes.filter((step) => step.changed).length)} of ${count(passes.length)} runs changed it`;
  const aside = el(
    "aside",
    el("div.bar", el("span.dim.grow.cut", summary), toggle("All", "u", passSettings.all, keys.u[1])),
    list,
    error && running ? el("div.bar.minus", el("span.cut", `✕ ${running} did not finish`)) : null,
  );
  return { nodes: [aside, content], show, list, keys, hint: "Pass, or text it changed" };
}

function statChanges(state) {
  const [before, after] = [state - 1, state].map((each) => page.data.states[each].stats);
  return Object.keys(after)
    .filter((key) => before[key] !== after[key])
    .map((key) => `${key} ${figure(key, before[key])} → ${figure(key, after[key])}`);
}
