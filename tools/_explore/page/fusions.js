// Each fusion beside its generated code. #fusions/NAME shows one.

const STAGE_NAMES = { llvm: "LLVM IR", ptx: "PTX", asm: "Assembly" };
const fusionSettings = { wrap: false };

// The instructions outside fusions that are a fusion or launch a kernel, the entry's first.
const fusionsOf = remembered((module) => {
  const computations = [...module.computations.values()].reverse();
  const rows = computations.flatMap((each) => each.instructions);
  const fusions = rows.filter((row) => row.opcode === "fusion");
  const fused = new Set(fusions.flatMap((row) => calleesOf(module, row)));
  return computations
    .flatMap((each) => (fused.has(each) ? [] : each.instructions))
    .filter((row) => row.opcode === "fusion" || page.kernels.has(row.name));
}, 1);

// For each stage, the code of each kernel. It is unpacked when it is first wanted.
const generatedCode = remembered(async () => {
  const { texts, stages } = JSON.parse(await unpack("code"));
  return stages.map(([stage, kernels]) => [stage, new Map(kernels.map(([name, at]) => [name, texts[at]]))]);
});

async function fusionsView() {
  const { lines, steps, states } = page.data;
  const module = moduleAt(states.length - 1);
  const fusions = fusionsOf(module);
  if (!fusions.length) return emptyView("This module ends with no fusion and no generated kernel.");
  const code = await generatedCode();

  const bodyOf = (row) => {
    const computations = new Set(calleesOf(module, row));
    for (const { instructions } of computations) {
      for (const each of instructions) calleesOf(module, each).forEach((callee) => computations.add(callee));
    }
    return [[row], ...[...computations].map((each) => each.rows)].flatMap((rows) => [
      ...rows.map((each) => lines[each.line]),
      "",
    ]);
  };
  const codeOf = (row, kernels) => kernels.get(page.kernels.get(row.name));
  const holds = (text) => text?.toLowerCase().includes(page.query);
  const isFound = (row) => bodyOf(row).some(holds) || code.some(([, kernels]) => holds(codeOf(row, kernels)));
  const listed = page.query ? fusions.filter(isFound) : fusions;
  const render = (row) => [
    el("span.grow.cut", { title: row.name }, row.name),
    el("span.dim.cut.yielding", shortShape(row, 18)),
  ];
  const list = picker("Fusions", listed, render, (row) => stay("fusions", row.name));
  const content = el("section");
  const link = (name) => go("graph", steps.length - 1, name);
  let shown;

  function show(name) {
    shown = listed.find((row) => row.name === name) ?? listed[0] ?? fusions[0];
    list.mark(shown);
    const kernel = page.kernels.get(shown.name);
    const columns = [["HLO", bodyOf(shown), (line) => codeRow(line, "hlo", { link })]];
    for (const [stage, kernels] of code) {
      const paint = (line) => codeRow(line, stage === "llvm" ? "llvm" : "assembly");
      const text = codeOf(shown, kernels);
      if (text) columns.push([STAGE_NAMES[stage] ?? stage, text.split("\n"), paint]);
    }
    const style = (title) => (title === "HLO" || fusionSettings.wrap ? ".code" : ".code.unwrapped");
    const panes = columns.map(([title, texts, paint]) => lazyRows(style(title), texts, paint, 18));
    const sharers = fusions.filter((row) => row !== shown && page.kernels.get(row.name) === kernel);
    let about = `kernel ${kernel}${sharers.length ? `, shared with ${plural(sharers.length, "other")}` : ""}`;
    if (!code.length) about = "the compile did not get as far as generated code";
    else if (!kernel) about = "no generated kernel: a library or the runtime does this";
    content.replaceChildren(
      el(
        "div.bar",
        el("h2", shown.name),
        el("span.dim.grow.cut", about),
        toggle("Wrap", "w", fusionSettings.wrap, keys.w[1]),
        el("button", { onclick: keys.g[1], title: "Key: g" }, "Graph"),
      ),
      el("div.columns", columns.map(([title], at) => el("section", el("h3", title), panes[at]))),
    );
    columns.forEach(([, texts], at) => {
      const first = page.query ? texts.findIndex(holds) : -1;
      if (first >= 0) panes[at].reveal(first, "center");
    });
    return [shown.name];
  }

  const keys = {
    g: ["The fusion in the graph", () => link(shown.name)],
    w: ["Wrap long lines of code", () => rebuild((fusionSettings.wrap = !fusionSettings.wrap))],
  };
  const kernels = new Set(listed.flatMap((row) => page.kernels.get(row.name) ?? []));
  const summary = `${count(listed.length)} listed, with ${plural(kernels.size, "distinct kernel")}`;
  const aside = el("aside.narrow", el("div.bar", el("span.dim", summary)), list);
  return { nodes: [aside, content], show, list, keys, hint: "Text in HLO or code" };
}
