// Takes the place of the two scripts that XLA's viewer would fetch: Graphviz, and svg-pan-zoom.

const [CHARACTER, LINE, PADDING] = [6.7, 14, 10];

const ancestors = (box) => (box ? [box, ...ancestors(box.parent)] : []);

// An edge is laid out in the innermost cluster that holds both its ends, between two of its boxes.
function connectBoxes(edge) {
  const [tails, heads] = [ancestors(edge.tail), ancestors(edge.head)];
  edge.cluster = tails.find((each) => each.children && heads.includes(each));
  [edge.from, edge.to] = [tails, heads].map((boxes) => boxes[boxes.indexOf(edge.cluster) - 1]);
  if (!edge.to.operands.includes(edge.from)) edge.to.operands.push(edge.from);
  for (const box of heads.slice(0, heads.indexOf(edge.to))) box.staysOnTop = true;
  edge.head.arrivals.push(edge);
}

function operandsFirst(boxes) {
  const [seen, ordered] = [new Set(), new Set()];
  const visit = (box) => {
    if (seen.has(box)) return;
    seen.add(box);
    box.operands.forEach(visit);
    ordered.add(box);
  };
  boxes.forEach(visit);
  return [...ordered];
}

// Sizes a box. `origin` is where its children's places count from, seen from its top middle.
function measure(box) {
  box.lines = labelLines(box.attributes.label);
  box.width = largest(box.lines.map((pieces) => pieces.join("").length)) * CHARACTER + 2 * PADDING;
  box.height = box.lines.length * LINE + PADDING;
  if (!box.children?.length) return;
  box.children.forEach(measure);
  box.routes = layOut(operandsFirst(box.children));
  const inside = [...box.children, ...box.routes.flatMap((route) => route.bends)];
  const left = Math.min(...inside.map((each) => each.x - each.width / 2));
  const right = Math.max(...inside.map((each) => each.x + each.width / 2));
  box.origin = { x: -(left + right) / 2, y: box.height + LINE };
  box.width = Math.max(box.width, right - left + 2 * PADDING);
  box.height = box.origin.y + largest(inside.map((each) => each.floor)) + PADDING;
}

// Turns places within a cluster into places in the whole drawing.
function spread(box) {
  if (!box.origin) return;
  const bends = new Set(box.routes.flatMap((route) => route.bends));
  for (const each of [...box.children, ...bends]) {
    each.x += box.x + box.origin.x;
    each.y += box.y + box.origin.y;
    each.floor += box.y + box.origin.y;
  }
  box.children.forEach(spread);
}

const colour = (name, otherwise) => name?.replace(";", "") ?? otherwise;
const dashes = (style = "") => (/dashed|dotted/.test(style) ? "5 3" : null);
const tooltip = (text = "") => text.trim() !== "" && el("title", unescaped(text));
// The viewer's style sheet names a font that is not as wide as the boxes were made.
const caption = (x, y, fill, ...contents) =>
  el("text", { x, y, fill, "text-anchor": "middle", style: { font: "11px monospace" } }, ...contents);

function drawBox({ x, y, width, height, lines, attributes, parent }, kind, id) {
  const { style, shape, color, fillcolor, fontcolor } = attributes;
  const pieces = (line) => line.map((text, at) => el("tspan", { "font-weight": at % 2 ? "bold" : null }, text));
  return el(
    `g.${kind}`,
    { id },
    tooltip(attributes.tooltip),
    parent &&
      el(
        "rect",
        { x: x - width / 2, y, width, height, rx: shape === "rect" ? 0 : 10 },
        { fill: colour(fillcolor, "white"), stroke: colour(color, "black"), "stroke-dasharray": dashes(style) },
      ),
    lines.map((line, at) => caption(x, y + (at + 1) * LINE + 1, colour(fontcolor, "black"), pieces(line))),
  );
}

function drawEdge(edge, id) {
  const { tail, head, from, to, cluster, attributes } = edge;
  const { bends } = cluster.routes.find((route) => route.from === from && route.to === to);
  const sideOf = (each) => each.tail.x;
  const arrivals = head.arrivals.toSorted((a, b) => sideOf(a) - sideOf(b));
  const x = portOf(head, arrivals.indexOf(edge), arrivals.length, 24);
  const start = { x: tail.x, y: tail.y + tail.height, floor: from.floor };
  const d = pathAlong([start, ...bends, { x, y: to.y, floor: head.y }]);
  return el(
    "g.edge",
    { id },
    tooltip(attributes.tooltip),
    el("path", { d, fill: "none", stroke: "#444", "stroke-dasharray": dashes(attributes.style) }),
    attributes.headlabel && caption(x + 8, head.y - 4, "#444", attributes.headlabel),
  );
}

// The ids are those that Graphviz would give, by which XLA's style sheet lights up edges.
function drawDot(dot) {
  const { graph, nodes, clusters, edges } = readDot(dot);
  for (const box of [...nodes, ...clusters]) Object.assign(box, { operands: [], arrivals: [] });
  const isDrawn = (edge) => edge.tail && edge.head;
  edges.filter(isDrawn).forEach(connectBoxes);
  measure(graph);
  spread(Object.assign(graph, { x: 0, y: 0 }));
  const layer = el(
    "g",
    drawBox(graph, "graph", "graph0"),
    clusters.map((each, at) => drawBox(each, "cluster", `clust${at + 1}`)),
    nodes.map((each, at) => drawBox(each, "node", `node${at + 1}`)),
    edges.map((each, at) => isDrawn(each) && drawEdge(each, `edge${at + 1}`)),
  );
  return el("svg", { style: { cursor: "grab", userSelect: "none", touchAction: "none" } }, layer).outerHTML;
}

window["@hpcc-js/wasm"] = { graphviz: { layout: async (dot) => drawDot(dot) } };
window.svgPanZoom = (svg) => {
  const camera = cameraOn(svg, svg.firstChild);
  svg.parentNode.style.position = "relative";
  // The instruction that the frame is about.
  const name = document.querySelector("#frames_list .selected")?.textContent;
  const box = [...svg.querySelectorAll("tspan")].find((each) => each.textContent === name)?.closest("g").getBBox();
  const focus = box && { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  svg.after(el("div", { style: { position: "absolute", top: "8px", right: "8px" } }, camera.buttons()));
  camera.fit(focus);
  const nothing = () => {};
  return { fit: () => camera.fit(focus), center: nothing, resize: nothing, destroy: nothing };
};
