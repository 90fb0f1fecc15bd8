// What moved: the two commands, the figures, and the buffers, copies and collectives behind them.

const SIDES = ["Old", "New"];
const MOST_PARTS = 10;
const MEASURED = {
  stats: "The figures that moved",
  "hlo-backend": "The figures of the HLO and its memory that moved",
  hlo: "The figures of the HLO that moved",
};

function figuresView() {
  const { sides, verdict, partings, figures, inexact, contributors, measured_at: point } = page.data;
  const isListed = ([key, , , change]) => holds(key) && (change !== null || inexact.includes(key) || isOn("all"));
  const listed = figures.filter(isListed);

  const value = (key, each) => el(`td.number${each.reasons ? ".bound" : ""}`, { title: shortly(key, each) }, exactly(each));
  const figureRow = ([key, old, fresh, change]) =>
    el(
      "tr",
      el("th", { scope: "row" }, key),
      value(key, old),
      value(key, fresh),
      el("td", change ?? el("span.dim", inexact.includes(key) ? "not exact, so it may have moved" : "the same")),
    );
  const head = el("tr", el("th", "Figure"), SIDES.map((each) => el("th.number", each)), el("th", "Change"));

  function parts([title, ...both]) {
    const cell = (cells) => el("li", cells.filter(Boolean).join("  "));
    const column = (found, side) => {
      const matching = found.filter((cells) => holds(cells.join(" ")));
      const shown = isOn("all") ? matching : matching.slice(0, MOST_PARTS);
      const rest = shown.length < matching.length && el("li", `and ${count(matching.length - shown.length)} more`);
      return el(`ul.${side ? "plus" : "minus"}`, shown.map(cell), rest);
    };
    return [el("h2", `${title} that went, and that came`), el("div.pair.parts", both.map(column))];
  }

  const side = ({ compiler, command }, at) => el("div.tile", el("b", SIDES[at]), el("p.dim", compiler), el("code", command));
  const sheet = scrolling(
    "div.scroll.sheet.summary",
    "sheet",
    el("div.corner", toggle("All rows", "u", "all")),
    el("h2", verdict),
    el("div.pair", sides.map(side)),
    partings.map(({ sentence }, at) => el("p", link(sentence, "passes", [at]))),
    page.data.kernels && el("p", link(kernelsInWords(), "kernels")),
    el("h2", MEASURED[point] ?? "No figure can be compared, as a compile failed early"),
    listed.length ? el("table.figures", head, listed.map(figureRow)) : el("p.dim", page.query ? "Nothing matches." : "None."),
    boundsSection(listed.flatMap(([key, ...both]) => both.slice(0, 2).map((each) => [key, each]))),
    contributors.flatMap(parts),
  );
  return { nodes: [sheet], show: () => [], keys: { u: ["Every figure and row", () => flip("all")] }, hint: "Figure" };
}
