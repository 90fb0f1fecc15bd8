// Lays out a small acyclic graph in layers, from the operands down to the root.

const LAYER_GAP = 38;
const NODE_GAP = 14;
const SWEEPS = 8;

// `nodes` are in order of dependence, each with a `width`, a `height` and its `operands` among the
// others. Each gets an `x` for its middle, a `y` for its top and the `floor` of its layer. Returns
// the edges, each with its bends.
function layOut(nodes) {
  for (const node of nodes) {
    Object.assign(node, { above: [], below: [], latest: Infinity });
    node.layer = largest(node.operands.map((each) => each.layer + 1));
  }
  // A constant or a parameter stands just above its first user.
  for (const node of [...nodes].reverse()) {
    if (node.latest < Infinity && !node.staysOnTop) node.layer = node.latest;
    for (const each of node.operands) each.latest = Math.min(each.latest, node.layer - 1);
  }

  const layers = Array.from({ length: largest(nodes.map((each) => each.layer)) + 1 }, () => []);
  const edges = [];
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  for (const node of nodes) {
    layers[node.layer].push(node);
    node.track = [node];
    for (const from of node.operands) {
      // The long edges of one node share a track, so that a value with many users takes one lane.
      const { track } = from;
      while (from.layer + track.length < node.layer) {
        const bend = { width: 0, height: 0, above: [], below: [], layer: from.layer + track.length };
        layers[bend.layer].push(bend);
        link(track.at(-1), bend);
        track.push(bend);
      }
      const bends = track.slice(1, node.layer - from.layer);
      link(bends.at(-1) ?? from, node);
      edges.push({ from, to: node, bends });
    }
  }

  for (const layer of layers) settle(layer, () => 0);
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    const downward = sweep % 2 === 1;
    const pull = (node) => {
      const near = sweep >= SWEEPS ? [...node.above, ...node.below] : downward ? node.above : node.below;
      return near.length ? near.reduce((sum, each) => sum + each.x, 0) / near.length : node.x;
    };
    for (const layer of downward ? layers : [...layers].reverse()) settle(layer, pull);
  }
  let y = 0;
  for (const layer of layers) {
    const floor = y + largest(layer.map((each) => each.height));
    for (const node of layer) Object.assign(node, { y, floor });
    y = floor + LAYER_GAP;
  }
  return edges;
}

// Put each node of a layer as near its wish as the others allow. Neighbours that would overlap
// are pooled, and move as one.
function settle(layer, wishOf) {
  for (const node of layer) node.wish = wishOf(node);
  layer.sort((a, b) => a.wish - b.wish);
  const pools = [];
  let packed = 0;
  for (const node of layer) {
    node.packed = packed + node.width / 2;
    packed += node.width + NODE_GAP;
    const pool = { sum: node.wish - node.packed, size: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).size > pool.sum / pool.size) {
      const { sum, size } = pools.pop();
      pool.sum += sum;
      pool.size += size;
    }
    pools.push(pool);
  }
  let at = 0;
  for (const { sum, size } of pools) {
    for (const node of layer.slice(at, (at += size))) node.x = node.packed + sum / size;
  }
}

// Where one of several edges meets the top of a node.
const portOf = (node, at, count, gap) => node.x + Math.min(gap, node.width / (count + 1)) * (at - (count - 1) / 2);

// An arrow that runs down each lane from its `y` to its `floor`, and curves on to the next.
function pathAlong(lanes) {
  const parts = lanes.map(({ x, y, floor }, at) => {
    const last = lanes[at - 1];
    const middle = last && (last.floor + y) / 2;
    return `${last ? `C${last.x} ${middle} ${x} ${middle} ` : "M"}${x} ${y}V${floor}`;
  });
  return `${parts.join("")}m-3 -5l3 5l3 -5`;
}

function edgePath({ from, to, bends }) {
  const arrivals = to.above.toSorted((a, b) => a.x - b.x);
  const x = portOf(to, arrivals.indexOf(bends.at(-1) ?? from), arrivals.length, 10);
  return pathAlong([{ x: from.x, y: from.y + from.height, floor: from.floor }, ...bends, { x, y: to.y, floor: to.y }]);
}
