// Builds the nodes of a page. Text from a module enters it only as text nodes.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "tspan", "title", "circle"]);

// el("a.name.found", {onclick}, "text", child). Children that are false or null are left out.
function el(description, ...contents) {
  const [tag, ...classes] = description.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const each of contents.flat()) {
    if (each === false || each == null) continue;
    if (typeof each !== "object" || each instanceof Node) node.append(each);
    else {
      for (const [key, value] of Object.entries(each)) {
        if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
        else if (key === "style") Object.assign(node.style, value);
        else if (value != null) node.setAttribute(key, value);
      }
    }
  }
  return node;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
