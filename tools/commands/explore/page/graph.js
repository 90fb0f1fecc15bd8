// The graph of a computation. #graph/N/NAME shows an instruction or a computation after step N.

const MOST_NODES = 60;
const MOST_NEIGHBOURS = 10;
const MOST_UNFOLDED = 30;
const NODE_HEIGHT = 38;

// The instructions of a computation by name, each with its inputs and its users.
const connect = remembered(({ instructions }) => {
  const nodes = new Map();
  for (const row of instructions) {
    const node = { row, users: [], inputs: row.references.inputs.flatMap((name) => nodes.get(name) ?? []) };
    node.inputs.forEach((each) => each.users.push(node));
    nodes.set(row.name, node);
  }
  return nodes;
}, 8);

function graphView() {
  const [side, bar, layer] = [el("aside"), el("div.bar"), el("g")];
  const details = scrolling("div.details", "details");
  const svg = el("svg.graph", { role: "img", "aria-label": "The graph", ondblclick: onDoubleClick }, layer);
  const camera = cameraOn(svg, layer, writeAddressSoon);
  const [heading, extent, unfolding] = [el("h2"), el("span.dim.grow"), button("Unfold", "e", () => unfold(chosen))];
  bar.append(heading, extent, el("span.buttons", unfolding, camera.buttons()));
  const view = { nodes: [side, el("section", bar, svg, details)], show, hint: "Instruction or computation" };
  let step, module, computation, graph, chosen, centres, drawn, edges;

  const linkTo = (name) => ["graph", [step.number, name]];
  const open = (name) => go(...linkTo(name));
  const choose = (node) => node && stay(step.number, node.row.name);

  // A leading "@" marks a computation, since an instruction may have the same name.
  function show(number, name = "") {
    const earlier = step;
    step = page.changes[(page.data.steps[numberIn(number)] ?? page.changes.at(-1)).state];
    module = moduleAt(step.state);
    if (step !== earlier) buildList();

    const bare = name.replace("@", "");
    const found = homesIn(module).get(name)?.computation ?? (bare && module.computations.get(bare));
    const next = found || module.computations.get(computation?.name) || module.entry;
    if (next !== computation) [computation, graph, drawn] = [next, connect(next), null];
    chosen = graph.get(name) ?? [...graph.values()].find(({ row }) => /^ +ROOT /.test(row.text));
    const isStale = !drawn?.has(chosen);
    if (isStale) draw([chosen]);
    describe(bare && !found && `The module has no %${bare} after ${step.label}.`);
    if (isStale) camera.fit(chosen);
    camera.keepInSight(chosen);
    view.list.mark(page.query && matches(chosen.row.line) ? chosen.row : computation);
    showCommandWith(step.option);
    return [step.number, chosen.row.name];
  }

  const position = () => [...camera.aim().map((each, at) => +each.toFixed(at < 2 ? 2 : 6)), ...centres.map(({ row }) => row.name)];
  keeping(svg, "graph", position, (x, y, zoom, ...names) => {
    const nodes = names.flatMap((name) => graph.get(name) ?? []);
    if (!nodes.length || !neighbourhood(nodes).has(chosen)) return;
    draw(nodes);
    describe();
    if ([+x, +y, +zoom].every(Number.isFinite)) camera.aimAt(+x, +y, +zoom);
  });

  const turnTo = (next) => next && stay(next.number, nameIn(next.state, step.state, chosen.row.name));

  // The computations, callers first. A search adds the instructions that match.
  function buildList() {
    const computations = [...module.computations.values()].filter((each) => each.name).reverse();
    const rows = page.query ? computations.flatMap((each) => each.instructions) : [];
    const isNamed = ({ name }) => holds(`%${name}`);
    const found = [...rows.filter(isNamed), ...rows.filter((row) => !isNamed(row) && matches(row.line))];
    const render = (item) => [
      el("span.grow", item === module.entry ? el("b", item.name) : item.name),
      el("span.dim.facts", item.opcode ?? count(item.instructions.length)),
    ];
    const pick = (item) => stay(step.number, item.opcode ? item.name : `@${item.name}`);
    view.list = picker("Computations", [...found, ...computations.filter(isNamed)], render, pick);
    const options = page.changes.map((each) => el("option", { value: each.state }, each.label));
    const select = el("select.grow", { "aria-label": "After which pass" }, options);
    select.value = step.state;
    select.addEventListener("change", () => {
      turnTo(page.changes[select.value]);
      side.querySelector("select").focus();
    });
    side.replaceChildren(el("div.bar", el("span.dim", "After"), select), view.list);
  }

  const hiddenBeside = (node, near) => [...node.inputs, ...node.users].filter((each) => !near.has(each));

  // A large computation is drawn only around one instruction, and beside those that were unfolded.
  function neighbourhood([centre, ...unfolded]) {
    if (graph.size <= MOST_NODES) return new Set(graph.values());
    const near = new Set([centre]);
    for (const node of near) {
      for (const others of [node.inputs, node.users]) {
        // A constant that half the module uses would bring in strangers.
        if (node !== centre && others.length > MOST_NEIGHBOURS) continue;
        for (const each of others.slice(0, MOST_NEIGHBOURS)) if (near.size < MOST_NODES) near.add(each);
      }
    }
    for (const node of unfolded) hiddenBeside(node, near).slice(0, MOST_UNFOLDED).forEach((each) => near.add(each));
    return near;
  }

  // The node keeps its place on the screen.
  function unfold(node) {
    if (!hiddenBeside(node, drawn).length) return;
    const [{ x, y }, [left, top, zoom]] = [node, camera.aim()];
    draw([...centres, node]);
    describe();
    camera.aimAt(left + node.x - x, top + node.y - y, zoom);
  }

  // Its first click has chosen the node, and may have moved it from under the pointer.
  let clicked = null;
  svg.addEventListener("click", ({ detail }) => detail === 1 && (clicked = null), true);
  function onDoubleClick() {
    if (clicked) (hiddenBeside(clicked, drawn).length ? unfold : enter)(clicked);
  }

  function draw(around) {
    const near = neighbourhood((centres = around));
    const nodes = [...graph.values()].filter((node) => near.has(node));
    const added = step.changed ? changeTo(step.state).added : [];
    for (const node of nodes) {
      const { name, opcode } = node.row;
      const label = name.length > 34 ? `${name.slice(0, 22)}…${name.slice(-11)}` : name;
      node.labels = [label, `${opcode} ${shortShape(node.row, 20)}`];
      node.width = Math.max(node.labels[0].length * 6.7, node.labels[1].length * 6.1) + 18;
      node.height = NODE_HEIGHT;
      node.operands = node.inputs.filter((each) => near.has(each));
    }
    edges = layOut(nodes);
    for (const edge of edges) edge.shape = el("path.edge", { d: edgePath(edge) });
    drawn = new Map();
    for (const node of nodes) {
      const { row, width, labels } = node;
      const more = (others, y) => {
        const hidden = others.filter((each) => !near.has(each)).length;
        return hidden > 0 && el("text.more", { x: width / 2, y }, `+${hidden}`);
      };
      const shape = el(
        `g.node.${family(row)}${page.query && matches(row.line) ? ".match" : ""}`,
        { transform: `translate(${node.x} ${node.y})`, onclick: ({ detail }) => detail < 2 && choose((clicked = node)) },
        el("rect", { x: -width / 2, width, height: NODE_HEIGHT, rx: 6 }),
        el("text", { y: 16 }, labels[0]),
        el("text.dim", { y: 30 }, labels[1]),
        more(node.inputs, -4),
        more(node.users, NODE_HEIGHT + 11),
        added.includes(row.line) &&
          el("circle", { cx: 2 - width / 2, cy: 2, r: 4 }, el("title", `Changed by ${step.label}`)),
      );
      drawn.set(node, shape);
    }
    layer.replaceChildren(...edges.map((edge) => edge.shape), ...drawn.values());
  }

  function describe(remark) {
    for (const [node, shape] of drawn) shape.classList.toggle("chosen", node === chosen);
    for (const edge of edges) edge.shape.classList.toggle("near", edge.from === chosen || edge.to === chosen);
    const { row } = chosen;
    const toRow = ({ name }) => [name, ...linkTo(name)];
    const toStep = ({ step, name, earlier }) => [
      step.label + (name === earlier ? "" : ` (was ${earlier})`),
      "passes",
      [step.number],
      `%${name} =`,
    ];
    const hasCode = step === page.changes.at(-1) && fusionsOf(module).has(row);
    details.replaceChildren(
      el(
        "div",
        remark ? el("p.minus", remark) : null,
        originLine(step.state, row),
        el("div.code", codeRow(row.text, "hlo", { linkTo })),
        links("Made or changed by", historyOf(step.state, row.name).map(toStep)),
        links("See", hasCode ? [["its generated code", "fusions", [row.name]]] : []),
        links("Used by", chosen.users.map((node) => toRow(node.row))),
        links("Called by", callersOf(module, computation).map(toRow)),
      ),
    );
    details.querySelector(".found")?.scrollIntoView({ block: "nearest" });
    heading.textContent = computation.name;
    extent.textContent = (drawn.size < graph.size ? `${drawn.size} of ` : "") + plural(graph.size, "instruction");
    unfolding.disabled = !hiddenBeside(chosen, drawn).length;
  }

  function enter({ row } = chosen) {
    const [callee] = calleesOf(module, row);
    if (callee) open(`@${callee.name}`);
  }

  const closest = (nodes, distance) => [...nodes].sort((a, b) => distance(a) - distance(b))[0];
  function along(nodes) {
    if (!nodes.some((each) => drawn.has(each)) && nodes.length) unfold(chosen);
    choose(closest(nodes.filter((each) => drawn.has(each)), (each) => Math.abs(each.x - chosen.x)));
  }
  const beside = (sign) => {
    const others = [...drawn.keys()].filter((each) => each.y === chosen.y && sign * (each.x - chosen.x) > 0);
    choose(closest(others, (each) => sign * each.x));
  };
  view.keys = {
    ArrowUp: ["To an operand", () => along(chosen.inputs)],
    ArrowDown: ["To a user", () => along(chosen.users)],
    ArrowLeft: ["To the left", () => beside(-1)],
    ArrowRight: ["To the right", () => beside(1)],
    Enter: ["Into the computation that it calls", enter],
    e: ["Unfold the neighbours that are not drawn", () => unfold(chosen)],
    Backspace: ["Out to the caller", () => callersOf(module, computation).slice(0, 1).forEach((row) => open(row.name))],
    "[": ["Before this pass", () => turnTo(page.changes[step.state - 1])],
    "]": ["After the next pass", () => turnTo(page.changes[step.state + 1])],
    "+": ["Zoom in; also the wheel", () => camera.zoomBy(1.25)],
    "-": ["Zoom out", () => camera.zoomBy(0.8)],
    f: ["The whole graph", () => camera.fit()],
  };
  return view;
}

// A line of links, each from the arguments of `link`.
const links = (label, items) =>
  items.length > 0 &&
  el(
    "p",
    el("span.dim", `${label} `),
    items.slice(0, 100).flatMap((each) => [link(...each), " "]),
    items.length > 100 && `and ${count(items.length - 100)} more`,
  );
