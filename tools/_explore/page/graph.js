// The graph of a computation. #graph/N/NAME shows an instruction or a computation after step N.

const MOST_NODES = 60;
const MOST_NEIGHBOURS = 10;

function graphView() {
  const points = page.data.steps.filter((step) => step.changed || !step.number);
  const side = el("aside");
  const bar = el("div.bar");
  const details = el("div.details");
  const layer = el("g");
  const svg = el("svg.graph", { role: "img", "aria-label": "The graph" }, layer);
  const camera = { x: 0, y: 0, zoom: 1 };
  const view = { nodes: [side, el("section", bar, svg, details)], show, hint: "Instruction or computation" };
  let step, module, computation, graph, chosen, drawn, edges;

  const open = (name) => go("graph", step.number, name);
  const choose = (node) => node && stay("graph", step.number, node.row.name);

  function show(number, name) {
    const wanted = page.data.steps[number] ?? points.at(-1);
    const earlier = step;
    step = points.find((each) => each.state === wanted.state);
    module = moduleAt(step.state);
    if (step !== earlier) buildList();

    // A leading "@" marks a computation, since an instruction may have the same name.
    const home = module.homes.get(name);
    const next = home?.computation ?? module.computations.get(name?.replace("@", "")) ?? module.entry;
    if (next !== computation) [computation, graph, drawn] = [next, connect(next), null];
    const isRoot = ({ row }) => /^\s+ROOT /.test(page.data.lines[row.line]);
    chosen = graph.get(name) ?? [...graph.values()].find(isRoot);
    const nearAll = [chosen, ...chosen.inputs.slice(0, MOST_NEIGHBOURS), ...chosen.users.slice(0, MOST_NEIGHBOURS)];
    if (!nearAll.every((node) => drawn?.has(node))) draw();
    for (const [node, shape] of drawn) shape.classList.toggle("chosen", node === chosen);
    for (const edge of edges) edge.shape.classList.toggle("near", edge.from === chosen || edge.to === chosen);
    keepInSight();
    view.list.mark(page.query && matches(chosen.row.line) ? chosen.row : computation);
    describe();
    return [step.number, chosen.row.name];
  }

  // The computations, callers first. A search adds the instructions that match.
  function buildList() {
    const computations = [...module.computations.values()].filter((each) => each.name).reverse();
    const items = computations.filter((each) => each.name.toLowerCase().includes(page.query));
    const rows = page.query ? computations.flatMap((each) => each.instructions) : [];
    const isNamed = (row) => row.name.toLowerCase().includes(page.query.replace("%", ""));
    const found = [...rows.filter(isNamed), ...rows.filter((row) => !isNamed(row) && matches(row.line))];
    const render = (item) => [
      el("span.grow.cut", { title: item.name }, item === module.entry ? el("b", item.name) : item.name),
      el("span.dim", item.opcode ?? count(item.instructions.length)),
    ];
    const pick = (item) => stay("graph", step.number, item.opcode ? item.name : `@${item.name}`);
    view.list = picker("Computations", [...found, ...items], render, pick);
    const options = points.map((each) => el("option", { value: each.number }, each.name));
    const select = el("select.grow", { "aria-label": "After which pass" }, options);
    select.value = step.number;
    select.addEventListener("change", () => {
      stay("graph", select.value, chosen.row.name);
      side.querySelector("select").focus();
    });
    side.replaceChildren(el("div.bar", el("span.dim", "After"), select), view.list);
  }

  function connect({ instructions }) {
    const nodes = new Map();
    for (const row of instructions) {
      const names = [...new Set(namesIn(row.line))];
      const node = { row, users: [], inputs: names.flatMap((name) => nodes.get(name) ?? []) };
      node.inputs.forEach((each) => each.users.push(node));
      nodes.set(row.name, node);
    }
    return nodes;
  }

  // A large computation is drawn only around the chosen instruction.
  function neighbourhood() {
    if (graph.size <= MOST_NODES) return new Set(graph.values());
    const near = new Set([chosen]);
    for (const node of near) {
      for (const others of [node.inputs, node.users]) {
        // A constant that half the module uses would bring in strangers.
        if (node !== chosen && others.length > MOST_NEIGHBOURS) continue;
        for (const each of others.slice(0, MOST_NEIGHBOURS)) if (near.size < MOST_NODES) near.add(each);
      }
    }
    return near;
  }

  function draw() {
    const near = neighbourhood();
    const nodes = [...graph.values()].filter((node) => near.has(node));
    const added = new Set(step.changed ? changeTo(step.state).added : []);
    for (const node of nodes) {
      const { name, opcode } = node.row;
      const label = name.length > 34 ? `${name.slice(0, 22)}…${name.slice(-11)}` : name;
      node.labels = [label, `${opcode} ${shortShape(node.row, 20)}`];
      node.width = Math.max(node.labels[0].length * 6.7, node.labels[1].length * 6.1) + 18;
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
        { transform: `translate(${node.x} ${node.y})`, onclick: () => choose(node), ondblclick: enter },
        el("rect", { x: -width / 2, width, height: NODE_HEIGHT, rx: 6 }),
        el("text", { y: 16 }, labels[0]),
        el("text.dim", { y: 30 }, labels[1]),
        more(node.inputs, -4),
        more(node.users, NODE_HEIGHT + 11),
        added.has(row.line) &&
          el("circle", { cx: 2 - width / 2, cy: 2, r: 4 }, el("title", `Changed by ${step.name}`)),
      );
      drawn.set(node, shape);
    }
    layer.replaceChildren(...edges.map((edge) => edge.shape), ...drawn.values());
    fit(0.8);
  }

  function describe() {
    const links = (label, items) =>
      items.length > 0 &&
      el(
        "p",
        el("span.dim", `${label} `),
        items.slice(0, 100).map(([text, action]) => [el("a", { onclick: action }, text), " "]).flat(),
        items.length > 100 && `and ${count(items.length - 100)} more`,
      );
    const toRow = (row) => [row.name, () => open(row.name)];
    const { line, name } = chosen.row;
    const makers = points.filter((each) => each.changed && each.state <= step.state && changeTo(each.state).added.some((n) => readLine(n).name === name));
    const hasCode = step === points.at(-1) && fusionsOf(module).includes(chosen.row);
    details.replaceChildren(
      el(
        "div",
        el("div.code", codeRow(page.data.lines[line], "hlo", { link: open })),
        links("Used by", chosen.users.map((node) => toRow(node.row))),
        links("Called by", callers().map(toRow)),
        links("Made or changed by", makers.map((each) => [each.name, () => go("passes", each.number)])),
        links("See", hasCode ? [["its generated code", () => go("fusions", name)]] : []),
      ),
    );
    const extent = drawn.size < graph.size ? `${drawn.size} of ` : "";
    bar.replaceChildren(
      el("h2", computation.name),
      el("span.dim.grow", extent + plural(graph.size, "instruction")),
      el("button", { onclick: () => fit(0), title: "Key: f" }, "Fit"),
    );
  }

  const callers = () =>
    [...module.homes.values()]
      .map((home) => home.row)
      .filter((row) => computation !== module.entry && calleesOf(module, row).includes(computation));

  function enter() {
    const [callee] = calleesOf(module, chosen.row);
    if (callee) open(`@${callee.name}`);
  }

  function look(x, y, zoom) {
    Object.assign(camera, { x, y, zoom });
    layer.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
  }

  // Show it all, unless that takes a zoom below `least`.
  function fit(least) {
    const [box, room] = [layer.getBBox(), svg.getBoundingClientRect()];
    const whole = Math.min(1.15, (room.width - 40) / box.width, (room.height - 40) / box.height);
    const zoom = Math.max(whole, least, 0.05);
    const place = (size, start, extent, focus) =>
      extent * zoom + 39 <= size
        ? (size - extent * zoom) / 2 - start * zoom
        : clamp(size / 2 - focus * zoom, size - 20 - (start + extent) * zoom, 20 - start * zoom);
    look(place(room.width, box.x, box.width, chosen.x), place(room.height, box.y, box.height, chosen.y), zoom);
  }

  function keepInSight() {
    const room = svg.getBoundingClientRect();
    const { zoom } = camera;
    const [x, y, half] = [chosen.x * zoom, chosen.y * zoom, (chosen.width * zoom) / 2 + 10];
    const bottom = room.height - y - NODE_HEIGHT * zoom - 15;
    look(clamp(camera.x, half - x, room.width - half - x), clamp(camera.y, 15 - y, bottom), zoom);
  }

  function zoomBy(factor, x = svg.clientWidth / 2, y = svg.clientHeight / 2) {
    const zoom = clamp(camera.zoom * factor, 0.05, 3);
    const ratio = zoom / camera.zoom;
    look(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, zoom);
  }

  svg.addEventListener("pointermove", (event) => {
    if (event.buttons === 1) look(camera.x + event.movementX, camera.y + event.movementY, camera.zoom);
  });
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    const room = svg.getBoundingClientRect();
    if (!event.ctrlKey && !event.metaKey) look(camera.x - event.deltaX, camera.y - event.deltaY, camera.zoom);
    else zoomBy(0.995 ** event.deltaY, event.clientX - room.left, event.clientY - room.top);
  });

  const closest = (nodes, distance) => [...nodes].sort((a, b) => distance(a) - distance(b))[0];
  const along = (nodes) => choose(closest(nodes.filter((each) => drawn.has(each)), (each) => Math.abs(each.x - chosen.x)));
  const beside = (sign) => {
    const others = [...drawn.keys()].filter((each) => each.y === chosen.y && sign * (each.x - chosen.x) > 0);
    choose(closest(others, (each) => sign * each.x));
  };
  const turn = (by) => {
    const next = points[points.indexOf(step) + by];
    if (!next) return;
    const survives = moduleAt(next.state).homes.has(chosen.row.name);
    stay("graph", next.number, survives ? chosen.row.name : `@${computation.name}`);
  };
  view.keys = {
    ArrowUp: ["To an operand", () => along(chosen.inputs)],
    ArrowDown: ["To a user", () => along(chosen.users)],
    ArrowLeft: ["To the left", () => beside(-1)],
    ArrowRight: ["To the right", () => beside(1)],
    Enter: ["Into the computation that it calls", enter],
    Backspace: ["Out to the caller", () => callers().slice(0, 1).forEach((row) => open(row.name))],
    "[": ["Before this pass", () => turn(-1)],
    "]": ["After the next pass", () => turn(1)],
    "+": ["Zoom in; also Ctrl and the wheel", () => zoomBy(1.25)],
    "-": ["Zoom out", () => zoomBy(0.8)],
    f: ["Fit to the window", () => fit(0)],
  };
  return view;
}
