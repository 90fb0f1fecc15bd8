// Two listings side by side, and a view of several such with a list to choose from.

// The rows of some changes: each a title, or the old and the new line with their marks.
function pairedRows(changes, language) {
  const rows = [];
  for (const { old, new: fresh, hunks } of changes) {
    rows.push({ titles: [old, fresh] });
    for (const [number, hunk] of hunks.entries()) {
      if (number) rows.push({ titles: ["⋯", "⋯"] });
      let next = rows.length; // The first row that an added line may stand in.
      for (const [mark, text] of hunk.map((line) => [line[0], line.slice(1)])) {
        if (mark === " ") next = rows.push({ language, texts: [text, text] });
        else if (mark === "-") rows.push({ language, texts: [text, undefined], isChange: true });
        else (rows[next++] ??= { language, texts: [], isChange: true }).texts[1] = text;
      }
    }
  }
  return rows;
}

// A search runs over both lines of a row as one text.
const textOf = ({ texts: [old = "", fresh = ""] = [] }) => `${old}\n${fresh}`;

function paintRow({ titles, texts, language, isChange }, _, offset) {
  if (titles) return el("div.pair.titles", titles.map((each) => el("div.row", each)));
  const starts = [0, (texts[0] ?? "").length + 1];
  const cell = (side) => {
    if (texts[side] === undefined) return el("div.row.absent");
    const own = offset - starts[side];
    const marks = isChange && { mark: "-+"[side], other: texts[1 - side] };
    return codeRow(texts[side], language, { ...marks, offset: own >= 0 && own < texts[side].length ? own : undefined });
  };
  return el("div.pair", cell(0), cell(1));
}

// Each item has a `label`, `facts` for the list, a `title`, two `heads` and its `rows`, and
// perhaps `remarks` and a `command`. #VIEW/N shows the Nth.
function sidesView(items, summary, hint) {
  const isFound = (item) => holds(item.label) || item.rows.some((row) => holds(textOf(row)));
  const listed = page.query ? items.filter(isFound) : items;
  const render = ({ label, facts }) => [el("span.grow", label), el("span.dim.facts", facts)];
  const list = picker(titleOf(page.name), listed, render, (item) => stay(items.indexOf(item)));
  const content = el("section");
  let stops;

  function show(number) {
    const item = listed.includes(items[numberIn(number)]) ? items[numberIn(number)] : listed[0];
    stops = null;
    if (!item) {
      content.replaceChildren(note("No line has this text."));
      return [];
    }
    const { title, remarks, command, heads, rows } = item;
    const pane = lazyRows(".code.sides", "text", rows, paintRow, 18);
    const startsChange = (row, at) => !page.query && row.isChange && !rows[at - 1].isChange;
    stops = stepper(stopsIn(pane, rows, textOf, startsChange), page.query ? MATCHES : CHANGES);
    content.replaceChildren(
      el("div.bar", el("h2", title), el("span.dim.grow", remarks), stops),
      el("div.pair.heads", heads.map((each, side) => el("h3", el("span.dim", `${SIDES[side]} `), each))),
      pane,
    );
    list.mark(item);
    showCommand(command ?? undefined);
    if (page.query) stops.move(1);
    return [items.indexOf(item)];
  }

  const aside = el("aside.narrow", el("div.bar", el("span.dim", summary)), list);
  return { nodes: [aside, content], show, list, keys: stepKeys((by) => stops?.move(by)), hint };
}
