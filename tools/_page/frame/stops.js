// Steps through the occurrences of the search text in panes of code, or else through the changes.

// [start, end] for each occurrence of the search text.
function occurrences(text) {
  if (!page.query) return [];
  return [...text.matchAll(patternOf(page.query).every)].map(({ index, 0: found }) => [index, index + found.length]);
}

// The stops of a pane's rows: each occurrence in their texts. `isStop` may add a row that has none.
function stopsIn(pane, rows, textOf, isStop = () => false) {
  return rows.flatMap((row, at) => {
    const found = occurrences(textOf(row) ?? "").map(([offset]) => ({ pane, at, offset }));
    return found.length || !isStop(row, at) ? found : [{ pane, at }];
  });
}

// A count and two buttons. Each stop is a pane, a row of it, and perhaps an offset in that row's text.
function stepper(stops, nouns) {
  const reading = el("span.dim.stops", { role: "status" });
  let current = -1;

  function turnTo(number) {
    const [left, next] = [stops[current], stops[number]];
    if (left) left.pane.redraw(left.at);
    current = next ? number : -1;
    reading.textContent = (next ? `${count(number + 1)} of ` : "") + plural(stops.length, ...nouns);
    if (!next) return;
    const row = next.pane.redraw(next.at, next.offset);
    row.classList.add("current");
    next.pane.reveal(next.at, "center");
    row.querySelector(".now")?.scrollIntoView({ block: "center", inline: "center" });
  }

  function move(by) {
    turnTo((Math.max(current, by > 0 ? -1 : 0) + by + stops.length) % stops.length);
    writeAddressSoon();
  }

  const arrow = (sign, label, key, by) =>
    el("button", { title: `Key: ${key}`, "aria-label": label, disabled: stops.length ? null : "", onclick: () => move(by) }, sign);
  const node = el("span.stepper", reading, arrow("↑", `Previous ${nouns[0]}`, "p", -1), arrow("↓", `Next ${nouns[0]}`, "n", 1));
  turnTo(-1);
  keeping(node, "stop", () => current >= 0 && [current], (number) => turnTo(numberIn(number)));
  return Object.assign(node, { move });
}

const MATCHES = ["match", "matches"];
const CHANGES = ["change"];
const stepKeys = (move) => ({
  n: ["Next match or change", () => move(1)],
  p: ["Previous match or change", () => move(-1)],
});
