// Lays out a small acyclic graph in layers, from the operands down to the root.

const NODE_HEIGHT = 38;
const LAYER_HEIGHT = 76;
const NODE_GAP = 14;
const SWEEPS = 8;

// `nodes` are in order of dependence, each with a `width` and its `operands` among the others.
// Each gets an `x` for its middle and a `y` for its top. Returns the edges, each with its bends.
function layOut(nodes) {
  for (const node of nodes) {
    Object.assign(node, { above: [], below: [], latest: Infinity });
    node.layer = largest(node.operands.map((each) => each.layer + 1));
  }
  // A constant or a parameter stands just above its first user.
  for (const node of [...nodes].reverse()) {
    if (node.latest < Infinity) node.layer = node.latest;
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
        const bend = { width: 0, above: [], below: [], layer: from.layer + track.length };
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
  for (const node of layers.flat()) node.y = node.layer * LAYER_HEIGHT;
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

function edgePath({ from, to, bends }) {
  const spread = Math.min(10, to.width / (to.operands.length + 1));
  const arrivals = [...to.above].sort((a, b) => a.x - b.x);
  const port = to.x + spread * (arrivals.indexOf(bends.at(-1) ?? from) - (arrivals.length - 1) / 2);
  let [x, y] = [from.x, from.y + NODE_HEIGHT];
  let path = `M${x} ${y}`;
  for (const next of [...bends, { x: port, y: to.y, isEnd: true }]) {
    const middle = (y + next.y) / 2;
    path += `C${x} ${middle} ${next.x} ${middle} ${next.x} ${next.y}`;
    [x, y] = [next.x, next.y + NODE_HEIGHT];
    path += next.isEnd ? "m-3 -5l3 5l3 -5" : `V${y}`;
  }
  return path;
}
