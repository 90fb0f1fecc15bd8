// Each fusion beside its generated code. #fusions/NAME shows one.

// The computations that an instruction calls, at any depth.
function reachedFrom(module, row) {
  const computations = new Set(calleesOf(module, row));
  for (const { instructions } of computations) {
    for (const each of instructions) calleesOf(module, each).forEach((callee) => computations.add(callee));
  }
  return [...computations];
}

// The instructions outside fusions that are a fusion or launch a kernel, the entry's first. Each
// has the instruction that launches its code: the CPU compiles a small loop as one kernel.
const fusionsOf = remembered((module) => {
  const [launchers, fused, hosts] = [new Map(), new Set(), new Map()];
  // Callers are printed after what they call.
  for (const computation of [...module.computations.values()].reverse()) {
    const host = hosts.get(computation);
    for (const row of computation.instructions) {
      const isInside = fused.has(computation);
      if (isInside && !row.text.includes("=%")) continue;
      const launcher = page.kernels.has(row.name) ? row : host;
      if (!isInside && (row.opcode === "fusion" || launcher === row)) launchers.set(row, launcher);
      for (const callee of calleesOf(module, row)) {
        if (isInside || row.opcode === "fusion") fused.add(callee);
        else if (launcher) hosts.set(callee, launcher);
      }
    }
  }
  return launchers;
}, 1);

function fusionsView() {
  const last = page.changes.at(-1);
  const module = moduleAt(last.state);
  const launchers = fusionsOf(module);
  const fusions = [...launchers.keys()];
  if (!fusions.length) return emptyView("The last module has no fusion, and no kernel of it is known.");

  const kernelOf = (row) => page.kernels.get(launchers.get(row)?.name);
  const bodyOf = (row) => [row, ...reachedFrom(module, row).flatMap((each) => [{ text: "" }, ...each.rows])];
  // What is part of another's kernel has MLIR of its own, under its own name.
  const codeOf = (row, kernels) => kernels.get(kernelOf(row)) ?? kernels.get(row.name);
  const isMatch = ({ text, line }) => holds(text) || holds(placeOf(line));
  const isFound = (row) => bodyOf(row).some(isMatch) || page.code.some(([, kernels]) => holds(codeOf(row, kernels)));
  const listed = page.query ? fusions.filter(isFound) : fusions;
  const render = (row) => [el("span.grow", row.name), el("span.dim.facts", shortShape(row, 18))];
  const list = picker("Fusions", listed, render, (row) => stay(row.name));
  const content = el("section");
  const linkTo = (name) => ["graph", [last.number, name]];
  let shown, stops;

  function about(row) {
    const [kernel, launcher] = [kernelOf(row), launchers.get(row)];
    if (!page.data.kernels) return page.data.isWhole ? "its kernel is unknown" : "the compile did not get as far as a kernel";
    if (!kernel) return "no generated kernel: a library or the runtime does this";
    if (launcher !== row) return `part of kernel ${kernel}, which %${launcher.name} launches`;
    const sharers = [...page.kernels.values()].filter((each) => each === kernel).length - 1;
    return `kernel ${kernel}${sharers ? `, shared with ${plural(sharers, "other")}` : ""}`;
  }

  function column([stage, rows]) {
    const [title, syntax] = STAGES[stage];
    const paint = ({ text, line }, _, offset) =>
      codeRow(text, syntax, { offset, ...(stage === "hlo" && { linkTo, title: placeOf(line) || null }) });
    const pane = lazyRows(stage === "hlo" || isOn("wrap") ? ".code" : ".code.unwrapped", stage, rows, paint, 18);
    return { node: el("section", el("h3", title), pane), pane, rows };
  }

  function show(name) {
    shown = listed.find((row) => row.name === name) ?? listed[0];
    stops = null;
    if (!shown) {
      content.replaceChildren(note("No fusion has this text in its HLO or its code."));
      return [];
    }
    const code = page.code.map(([stage, kernels]) => [stage, codeOf(shown, kernels)?.split("\n").map((text) => ({ text }))]);
    const stages = [["hlo", bodyOf(shown)], ...code.filter(([, rows]) => rows)];
    const columns = stages.filter(([stage]) => !isOn(`no-${stage}`)).map(column);
    const switches = stages.map(([stage]) => button(STAGES[stage][0], null, () => flip(`no-${stage}`), !isOn(`no-${stage}`)));
    const matchesIn = ({ pane, rows }) => stopsIn(pane, rows, ({ text }) => text, ({ line }) => holds(placeOf(line)));
    if (page.query) stops = stepper(columns.flatMap(matchesIn), MATCHES);
    content.replaceChildren(
      el("div.bar", el("h2", shown.name), el("span.dim.grow", about(shown)), originLine(last.state, shown)),
      el("div.bar", switches, el("span.buttons", stops, toggle("Wrap", "w", "wrap"), button("Graph", "g", keys.g[1]))),
      el("div.columns", { "data-count": columns.length }, columns.map((each) => each.node)),
    );
    list.mark(shown);
    stops?.move(1);
    showCommandWith(stages.length > 1 ? `--stage=${stages.at(-1)[0]}` : last.option);
    return [shown.name];
  }

  const keys = {
    ...stepKeys((by) => stops?.move(by)),
    g: ["The fusion in the graph", () => shown && go(...linkTo(shown.name))],
    w: ["Wrap long lines of code", () => flip("wrap")],
  };
  const kernels = new Set(listed.flatMap((row) => kernelOf(row) ?? []));
  const summary = `${count(listed.length)} listed${page.data.kernels ? `, with ${plural(kernels.size, "distinct kernel")}` : ""}`;
  const aside = el("aside.narrow", el("div.bar", el("span.dim", summary)), list);
  return { nodes: [aside, content], show, list, keys, hint: "Text in HLO or code" };
}
