// Where each value lies in memory, and for how long. #buffers/T/VALUE shows step T of the schedule.

function buffersView() {
  const { buffers, reached, stats } = page.data;
  const state = reached["hlo-backend"];
  if (state === undefined) return emptyView("No buffers were assigned: the compile did not get that far.");
  if (!buffers) return emptyView("The buffers were assigned, but their lifetimes could not be recorded.");
  const { schedule, in_use: inUse, lasting } = buffers;
  const homes = homesIn(moduleAt(state));
  const temporary = buffers.allocations.filter((each) => each.kind === "temporary");
  const all = !isOn("temporaries") || !temporary.length;
  const others = buffers.allocations.filter((each) => all && each.kind !== "temporary");
  // An argument, an output or a constant has its memory for the whole call. Others may borrow it.
  const [values, owners] = [[], new Map()];
  let space = 0;
  for (const allocation of [...temporary, ...others]) {
    const [largestSize, own] = [largest(allocation.values.map((each) => each[3])), []];
    for (const [name, index, offset, size, first, last] of allocation.values) {
      const label = name + (index === "{}" ? "" : index);
      const end = Math.min(last, schedule.length - 1);
      const { row } = homes.get(name);
      own.push({ row, label, index, allocation, offset, address: space + offset, size, first, last: end });
    }
    const whole = own.filter(({ size }) => size === largestSize).sort((a, b) => a.first - b.first);
    if (allocation.kind !== "temporary") owners.set(whole.at(allocation.kind === "output" ? -1 : 0), whole);
    own.forEach((each) => values.push(each));
    space += allocation.size;
  }
  values.sort((a, b) => b.size - a.size || owners.has(b) - owners.has(a));
  const peak = inUse.indexOf(largest(inUse));
  const isFound = ({ row, index }) =>
    page.query && (holds(`%${row.name}${index}`) || holds(row.text) || holds(originOf(state, row)));
  const range = { start: 0, length: schedule.length };
  let now = peak;
  let chosen = null;
  let listed, listedAt;

  // There may be thousands, so they share their listeners, and one tooltip that follows the pointer.
  const [shapes, tip] = [new Map(), el("title")];
  for (const value of values) {
    const { row, address, size, first, last } = value;
    const [y, height] = [(100 * (space - address - size)) / space, (100 * size) / space];
    value.shape = el(`rect.${family(row)}${isFound(value) ? ".match" : ""}`, { x: first, width: last + 1 - first, y, height });
    shapes.set(value.shape, value);
  }
  const onclick = ({ target }) => (chosen = shapes.get(target));
  function onpointerover({ target }) {
    const { row, label, size } = shapes.get(target);
    target.appendChild(tip).textContent = `${label}\n${shortShape(row, 60)}, ${bytes(size)}\n${originOf(state, row)}`;
  }
  const plot = (description, label, ...contents) =>
    el(
      description,
      { preserveAspectRatio: "none", role: "img", "aria-label": label },
      { onclick: (event) => moveTo(Math.floor(range.start + across(event) * range.length)) },
      { onwheel: (event) => zoomBy(1.003 ** event.deltaY, range.start + across(event) * range.length) },
      ...contents,
      el("line.cursor", { y1: 0, y2: 100 }),
    );
  const plots = [
    plot("svg.chart", "Bytes in use along the schedule", steps(inUse)),
    plot("svg.map", "Each value's address and lifetime", el("g", { onclick, onpointerover }, [...shapes.keys()])),
  ];
  const [side, extent, reading, labels] = [el("aside"), el("span.dim"), el("span.grow.cut"), el("div.labels")];
  const details = scrolling("div.details", "details");
  const moveTo = (time) => stay(clamp(time, 0, schedule.length - 1), chosen?.label);
  const position = () => range.length < schedule.length && [range.start, range.length].map((each) => +each.toFixed(2));
  keeping(plots[1], "steps", position, (start, length) => {
    if ([+start, +length].every(Number.isFinite)) frame(+start, +length);
  });

  // Text would stretch with the map, so it lies over it, on the values that have room.
  function label() {
    const { width, height } = labels.getBoundingClientRect();
    const percent = (share) => `${100 * share}%`;
    const placed = values.flatMap(({ label, address, size, first, last }) => {
      // Its last step may be the first of the value that takes its place.
      const [left, right] = [first, Math.max(last, first + 1)].map((at) => clamp((at - range.start) / range.length, 0, 1));
      if ((right - left) * width < 60 || (size / space) * height < 13) return [];
      const style = { left: percent(left), width: percent(right - left), top: percent(1 - (address + size) / space) };
      return el("span.cut", { style }, label);
    });
    labels.replaceChildren(...placed);
  }

  const limited = (length) => clamp(length, Math.min(8, schedule.length), schedule.length);
  function zoomBy(factor, centre = now + 0.5) {
    const length = limited(range.length * factor);
    frame(centre - ((centre - range.start) * length) / range.length, length);
    writeAddressSoon();
  }

  function frame(start, wanted) {
    const length = limited(wanted);
    Object.assign(range, { start: clamp(start, 0, schedule.length - length), length });
    for (const each of plots) each.setAttribute("viewBox", `${range.start} 0 ${length} 100`);
    label();
    extent.textContent = `steps ${count(Math.floor(range.start))} to ${count(Math.ceil(range.start + length) - 1)} →`;
  }

  const isInLife = ({ first, last }) => first <= now && now <= last;
  const isHeld = (value) => owners.has(value) && (value.allocation.kind === "output" || !owners.get(value).some(isInLife));
  const isLive = (value) => isInLife(value) || isHeld(value);
  function roleOf(value) {
    const { kind } = value.allocation;
    return kind !== "temporary" && el("span", owners.has(value) ? kind : `in an ${kind}`);
  }

  function buildList() {
    [listed, listedAt] = [values.filter(page.query ? isFound : isLive), now];
    const render = (value) => [
      el(`span.grow.swatch.${family(value.row)}`, value.label),
      el("span.dim.facts", roleOf(value), el("span", bytes(value.size))),
    ];
    const pick = (value) => stay(isLive(value) ? now : clamp(now, value.first, value.last), value.label);
    view.list = picker("Values", listed, render, pick);
    const amount = all ? plural(listed.length, "value") : plural(listed.length, "temporary", "temporaries");
    const heading = `${amount} ${page.query ? "found" : `in memory at step ${count(now)}`}`;
    side.replaceChildren(el("div.bar", el("span.dim", heading)), view.list);
  }

  function show(time, wanted) {
    now = Math.min(numberIn(time) ?? peak, schedule.length - 1);
    frame(clamp(range.start, now + 1 - range.length, now), range.length);
    for (const each of plots) for (const end of ["x1", "x2"]) each.lastChild.setAttribute(end, now + 0.5);
    reading.textContent = `${bytes(inUse[now])} at step ${count(now)}, ${schedule[now]}`;

    // What a search finds is the same at every step.
    if (!listed || (!page.query && listedAt !== now)) buildList();
    chosen = listed.find((value) => value.label === wanted) ?? listed.find(isLive) ?? listed[0];
    view.list.mark(chosen);
    plots[1].querySelector(".chosen")?.classList.remove("chosen");
    chosen?.shape.classList.add("chosen");
    details.replaceChildren(chosen ? describe(chosen) : el("p.dim", "No value is chosen."));
    details.querySelector(".found")?.scrollIntoView({ block: "nearest" });
    showCommandWith("--stage=buffer-assignment");
    graphButton.disabled = !chosen;
    return chosen ? [now, chosen.label] : [now];
  }

  function describe({ row, allocation, offset, size, first, last }) {
    const place = `${bytes(size)} at offset ${count(offset)} of allocation ${allocation.index} (${allocation.kind})`;
    const life = `live from step ${count(first)} to step ${count(last)}, ${schedule[last]}`;
    const code = el("div.code", codeRow(row.text, "hlo", { linkTo }));
    return el("div", originLine(state, row), code, el("p.dim", `${place}; ${life}`));
  }

  const linkTo = (name) => ["graph", [page.changes[state].number, name]];
  const keys = {
    ArrowLeft: ["An earlier step", () => moveTo(now - 1)],
    ArrowRight: ["A later step", () => moveTo(now + 1)],
    p: ["The peak", () => moveTo(peak)],
    "+": ["Zoom in; also the wheel", () => zoomBy(0.5)],
    "-": ["Zoom out", () => zoomBy(2)],
    u: ["Only the temporaries", () => flip("temporaries")],
    g: ["The value in the graph", () => chosen && go(...linkTo(chosen.row.name))],
  };
  const graphButton = button("Graph", "g", keys.g[1]);
  const most = stats.peak_bytes ?? inUse[peak];
  const parts = `${bytes(lasting)} of arguments, outputs and constants, and ${bytes(inUse[peak] - lasting)} of temporaries.`;
  const bar = el(
    "div.bar",
    el("h2", { title: exactly(most) }, `Peak: ${shortly("peak_bytes", most)}`),
    el("span.dim.grow", [parts, ...(most.reasons ?? [])].join(" ")),
    el(
      "span.buttons",
      el("button", { "aria-label": "Zoom out", onclick: keys["-"][1] }, "−"),
      el("button", { "aria-label": "Zoom in", onclick: keys["+"][1] }, "+"),
      button("Peak", "p", keys.p[1]),
      temporary.length > 0 && toggle("Only temporaries", "u", "temporaries"),
      graphButton,
    ),
  );
  const legend = [...new Set(values.map((value) => family(value.row)))].sort();
  const span = `${all ? "the allocations" : "the temporaries"} take ${bytes(space)} with their gaps`;
  const body = el(
    "div.plots",
    el("div.caption", el("b", "All in use"), reading),
    plots[0],
    el("div.caption", el("b", "Address ↑"), el("span.grow", span), legend.map((each) => el(`span.dim.swatch.${each}`, FAMILIES[each]))),
    el("div.stack", plots[1], labels),
    el("div.caption", el("span.grow"), extent),
  );
  const view = { nodes: [side, el("section", bar, body, details)], show, keys, hint: "Value or shape" };
  return view;
}
