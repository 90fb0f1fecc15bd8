// Reads the part of Graphviz's DOT language that XLA's HloDotDumper writes.

// An HTML label is one token, without its brackets. XLA escapes the quotes inside a string.
function* dotTokens(dot) {
  const token = /\/\/.*|"([^"]*)"|->|[\w.]+|[^\s;,]/g;
  for (let found; (found = token.exec(dot)); ) {
    if (found[0] === "<") {
      const start = token.lastIndex;
      for (let depth = 1; depth && token.lastIndex < dot.length; ) {
        depth += { "<": 1, ">": -1 }[dot[token.lastIndex++]] ?? 0;
      }
      yield { text: dot.slice(start, token.lastIndex - 1) };
    } else if (found[1] !== undefined) yield { text: found[1] };
    else if (!found[0].startsWith("//")) yield { text: found[0], mark: found[0] };
  }
}

// The graph is a box, with its nodes and clusters as `children`. Each box has its `attributes`.
function readDot(dot) {
  const tokens = [...dotTokens(dot)];
  const graph = { attributes: {}, children: [] };
  const [nodes, clusters, edges] = [new Map(), [], []];
  let at = tokens.findIndex((each) => each.mark === "{") + 1;
  const accept = (mark) => tokens[at]?.mark === mark && ++at;
  const next = () => tokens[at++].text;
  const attributes = () => {
    const found = {};
    if (accept("[")) while (!accept("]")) found[next()] = accept("=") && next();
    return found;
  };

  for (let parent = graph; parent; ) {
    if (accept("}")) parent = parent.parent;
    else if (accept("subgraph")) {
      at += 2;
      clusters.push({ parent, attributes: {}, children: [] });
      parent.children.push(clusters.at(-1));
      parent = clusters.at(-1);
    } else {
      const name = next();
      if (accept("=")) parent.attributes[name] = next();
      else if (accept("->")) edges.push({ ends: [name, next()], attributes: attributes() });
      else parent.children.push(nodes.set(name, { parent, attributes: attributes() }).get(name));
    }
  }
  for (const edge of edges) [edge.tail, edge.head] = edge.ends.map((name) => nodes.get(name));
  return { graph, nodes: [...nodes.values()], clusters, edges };
}

const ENTITIES = { lt: "<", gt: ">", quot: '"', amp: "&" };
const unescaped = (text) => text.replace(/&(lt|gt|quot|amp);/g, (_, name) => ENTITIES[name]);

// Each line of an HTML label, as its pieces of text. Every second piece is bold.
const labelLines = (label = "") =>
  label.split(/<br\b[^>]*>/).map((line) => line.split(/<\/?b>/).map((each) => unescaped(each.replace(/<[^>]*>/g, ""))));
