// The passes, each with its time and its diff. #passes/N shows step N; step 0 is the input.

const GAP_PART = 200;

function passesView() {
  const { steps, error, failedIn } = page.data;
  const touches = (step) => {
    if (!step.number) return linesOf(0).some(matches);
    return step.changed && Object.values(changeTo(step.state)).some((lines) => lines.some(matches));
  };
  const isListed = (step) => isOn("all") || step.changed || step.isUnfinished || !step.number;
  const isNamed = (step) => holds(step.label);
  const listed = page.query ? steps.filter((step) => isNamed(step) || touches(step)) : steps.filter(isListed);
  const slowest = largest(steps.map((step) => step.seconds)) || 1;
  const list = picker("Passes", listed, describe, (step) => stay(step.number));
  const content = el("section");
  let shown, stops, opened;

  function describe(step) {
    const { added = [], removed = [] } = step.changed ? changeTo(step.state) : {};
    return [
      el(`span.grow${step.changed || !step.number ? "" : ".dim"}`, step.label),
      el(
        "span.facts",
        added.length > 0 && el("span.plus", `+${count(added.length)}`),
        removed.length > 0 && el("span.minus", `−${count(removed.length)}`),
        el("span.time.dim.number", step.isPass ? duration(step.seconds) : ""),
      ),
      el("span.share", { style: { width: `${(54 * step.seconds) / slowest}px` } }),
    ];
  }

  function render(row, at, offset) {
    if (row.blank) return el("div.row");
    if (row.hidden) return gap(row.hidden, at);
    const { lines } = page.data;
    // The names in a removed line are those of the module before the pass.
    const linkTo = (name) => ["graph", [shown.number - (row.mark === "-"), name]];
    const title = placeOf(row.line) || null;
    return codeRow(lines[row.line], "hlo", { mark: row.mark, other: lines[row.other], linkTo, offset, title });
  }

  // A long gap opens a part at a time.
  function gap(hidden, at) {
    const onclick = () => {
      const before = node.childElementCount - 1;
      node.openPart();
      focusOn(node.children[before]);
      writeAddress();
    };
    const rest = () => hidden.length > 0 && action("div.row.gap", onclick, `⋯ ${plural(hidden.length, "line")}`);
    const node = el("div", rest());
    node.openPart = () => {
      if (!hidden.length) return;
      const part = hidden.slice(0, GAP_PART).map((each) => render(each));
      hidden = hidden.slice(GAP_PART);
      node.lastChild.replaceWith(...part, rest() || "");
      opened.push(at);
    };
    return node;
  }

  function rowsOf(step) {
    const isWanted = (row) => isNamed(step) || matches(row.line) || (row.other && matches(row.other));
    if (step.changed && !isOn("whole")) return diffTo(step.state, isWanted);
    const added = new Set(step.changed ? changeTo(step.state).added : []);
    return linesOf(step.state).map((line) => ({ line, mark: added.has(line) ? "+" : null }));
  }

  function show(number) {
    shown = steps[numberIn(number)] ?? listed.find((step) => step.changed) ?? steps[0];
    if (!listed.length) {
      stops = null;
      content.replaceChildren(note("No pass has this text in its name, or in a line that it added or removed."));
      return [shown.number];
    }
    if (page.query && !listed.includes(shown)) shown = listed[0];
    const rows = rowsOf(shown);
    const pane = lazyRows(".code", "text", rows, render, 18);
    const isSearching = page.query && !isNamed(shown);
    const textOf = (row) => (isSearching ? page.data.lines[row.line] : "");
    const isStop = (row, at) => (isSearching ? holds(placeOf(row.line)) : row.mark && !rows[at - 1]?.mark);
    [stops, opened] = [stepper(stopsIn(pane, rows, textOf, isStop), isSearching ? MATCHES : CHANGES), []];
    if (!rows.length) pane.append(note("Only the order in which the module is printed has changed."));
    const reopen = (...gaps) => gaps.forEach((at) => pane.rowAt(+at)?.openPart?.());
    content.replaceChildren(keeping(heading(), "gaps", () => opened.length > 0 && opened, reopen), pane);
    showCommandWith(shown.option);
    list.mark(shown);
    if (isSearching) stops.move(1);
    return [shown.number];
  }

  function heading() {
    const facts = [
      shown.isPass && duration(shown.seconds),
      shown.round > 1 && `round ${shown.round}`,
      shown.backend && "in the backend",
      shown.isUnfinished ? "did not finish, and was given this module" : shown.number && !shown.changed && "changed nothing",
      ...(shown.changed ? statChanges(shown.state) : []),
    ];
    return el(
      "div.bar",
      el("h2", shown.label),
      el("span.dim.grow", facts.filter(Boolean).join(" · ")),
      el(
        "span.buttons",
        stops,
        shown.changed && toggle("Whole module", "m", "whole"),
        button("Graph", "g", keys.g[1]),
      ),
    );
  }

  const keys = {
    ...stepKeys((by) => stops?.move(by)),
    m: ["The whole module, or the diff", () => flip("whole")],
    u: ["Also the passes that changed nothing", () => flip("all")],
    g: ["The graph after this pass", () => go("graph", [shown.number])],
  };
  const passes = steps.filter((step) => step.isPass && !step.isUnfinished);
  const summary = page.query
    ? `${count(listed.length)} with a matching name or change`
    : `${count(passes.filter((step) => step.changed).length)} of ${count(passes.length)} runs changed it`;
  const last = steps.at(-1);
  const ending = last.isUnfinished ? `${last.label} did not finish` : `The compile failed${failedIn && `; running: ${failedIn}`}`;
  const aside = el(
    "aside",
    el("div.bar", el("span.dim.grow", summary), toggle("All", "u", "all")),
    list,
    error !== "" && el("div.bar.minus", `✕ ${ending}`),
  );
  return { nodes: [aside, content], show, list, keys, hint: "Pass, or text it changed" };
}

function statChanges(state) {
  const [before, after] = [state - 1, state].map((each) => page.data.states[each].stats);
  return Object.keys(after)
    .filter((key) => before[key] !== after[key])
    .map((key) => `${key} ${figure(key, before[key])} → ${figure(key, after[key])}`);
}
