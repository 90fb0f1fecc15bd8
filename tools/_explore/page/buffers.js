// Where each value lies in memory, and for how long. #buffers/T shows step T of the schedule.

const bufferSettings = { all: false };

// The bytes in use at each step. Values that share a place, as in an update in place, count once.
function bytesInUse(values, length) {
  const changes = new Array(length + 1).fill(0);
  const covered = new Map();
  for (const { address, size, first, last } of [...values].sort((a, b) => a.first - b.first)) {
    const place = `${address} ${size}`;
    const start = Math.max(first, covered.get(place) ?? 0);
    if (start > last) continue;
    changes[start] += size;
    changes[last + 1] -= size;
    covered.set(place, last + 1);
  }
  let total = 0;
  return changes.slice(0, length).map((change) => (total += change));
}

function buffersView() {
  const { buffers, reached, steps: passes } = page.data;
  if (!buffers) return emptyView("No buffers were assigned: the compile did not get that far.");
  const { schedule } = buffers;
  const module = moduleAt(reached["hlo-backend"]);
  const temporary = buffers.allocations.filter((each) => each.kind === "temporary");
  const all = bufferSettings.all || !temporary.length;
  const others = buffers.allocations.filter((each) => all && each.kind !== "temporary");
  const values = [];
  let space = 0;
  for (const allocation of [...temporary, ...others]) {
    for (const [name, index, offset, size, first, last] of allocation.values) {
      const label = name + (index === "{}" ? "" : index);
      const end = Math.min(last, schedule.length - 1);
      const { row } = module.homes.get(name);
      values.push({ row, label, allocation, offset, address: space + offset, size, first, last: end });
    }
    space += allocation.size;
  }
  values.sort((a, b) => b.size - a.size);
  const inUse = bytesInUse(values, schedule.length);
  const peak = inUse.indexOf(largest(inUse));
  const isFound = (value) => page.query && matches(value.row.line);
  const range = { start: 0, length: schedule.length };
  let now = peak;
  let chosen = null;

  for (const value of values) {
    const { row, label, address, size, first, last } = value;
    value.shape = el(
      `rect.${family(row)}${isFound(value) ? ".match" : ""}`,
      { x: first, width: last + 1 - first, y: (100 * (space - address - size)) / space },
      { height: (100 * size) / space, onclick: () => (chosen = value) },
      el("title", `${label}\n${shortShape(row, 60)}, ${bytes(size)}`),
    );
  }
  const plot = (description, label, ...contents) =>
    el(
      description,
      { preserveAspectRatio: "none", role: "img", "aria-label": label },
      { onclick: (event) => stay("buffers", Math.floor(range.start + across(event) * range.length)) },
      { onwheel: (event) => zoomBy(1.003 ** event.deltaY, range.start + across(event) * range.length) },
      ...contents,
      el("line.cursor", { y1: 0, y2: 100 }),
    );
  const plots = [
    plot("svg.chart", "Bytes in use along the schedule", steps(inUse)),
    plot("svg.map", "Each value's address and lifetime", el("g", values.map((each) => each.shape))),
  ];
  const [side, details, extent, reading] = [el("aside"), el("div.details"), el("span.dim"), el("span.grow.cut")];

  const labels = el("div.labels");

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

  function zoomBy(factor, centre = now + 0.5) {
    const length = clamp(range.length * factor, Math.min(8, schedule.length), schedule.length);
    range.start = clamp(centre - ((centre - range.start) * length) / range.length, 0, schedule.length - length);
    range.length = length;
    for (const each of plots) each.setAttribute("viewBox", `${range.start} 0 ${length} 100`);
    label();
    extent.textContent = `steps ${count(Math.floor(range.start))} to ${count(Math.ceil(range.start + length) - 1)} →`;
  }

  function show(time) {
    now = Number.isInteger(+time) ? clamp(+time, 0, schedule.length - 1) : peak;
    range.start = clamp(range.start, now + 1 - range.length, now);
    zoomBy(1);
    for (const each of plots) for (const end of ["x1", "x2"]) each.lastChild.setAttribute(end, now + 0.5);
    reading.textContent = `${bytes(inUse[now])} at step ${count(now)}, ${schedule[now]}`;

    const isLive = (value) => value.first <= now && now <= value.last;
    const listed = values.filter(page.query ? isFound : isLive);
    if (!listed.includes(chosen)) chosen = listed.find(isLive);
    const render = (value) => [
      el(`span.grow.cut.swatch.${family(value.row)}`, { title: value.label }, value.label),
      el("span.dim.number", bytes(value.size)),
    ];
    view.list = picker("Values", listed, render, (value) => {
      chosen = value;
      stay("buffers", clamp(now, value.first, value.last));
    });
    const heading = `${plural(listed.length, "value")} ${page.query ? "found" : `live at step ${count(now)}`}`;
    side.replaceChildren(el("div.bar", el("span.dim", heading)), view.list);
    view.list.mark(chosen);
    plots[1].querySelector(".chosen")?.classList.remove("chosen");
    chosen?.shape.classList.add("chosen");
    details.replaceChildren(...(chosen ? describe(chosen) : [el("p.dim", "No value is chosen.")]));
    return [now];
  }

  function describe({ row, allocation, offset, size, first, last }) {
    const place = `${bytes(size)} at offset ${count(offset)} of allocation ${allocation.index} (${allocation.kind})`;
    const life = `live from step ${count(first)} to step ${count(last)}, ${schedule[last]}`;
    return [el("div.code", codeRow(page.data.lines[row.line], "hlo", { link: toGraph })), el("p.dim", `${place}; ${life}`)];
  }

  const toGraph = (name) => go("graph", passes.length - 1, name);
  const keys = {
    ArrowLeft: ["An earlier step", () => stay("buffers", now - 1)],
    ArrowRight: ["A later step", () => stay("buffers", now + 1)],
    p: ["The peak", () => stay("buffers", peak)],
    "+": ["Zoom in; also the wheel", () => zoomBy(0.5)],
    "-": ["Zoom out", () => zoomBy(2)],
    u: ["Also arguments, outputs and constants", () => rebuild((bufferSettings.all = !all))],
    g: ["The value in the graph", () => chosen && toGraph(chosen.row.name)],
  };
  const bar = el(
    "div.bar",
    el("h2", `${all ? "All buffers" : "Temporaries"}: ${bytes(space)}`),
    el("span.dim.grow.cut", `at most ${bytes(inUse[peak])} in use at once`),
    el("button", { onclick: keys.p[1], title: "Key: p" }, "Peak"),
    temporary.length > 0 && toggle("Arguments and outputs", "u", all, keys.u[1]),
  );
  const legend = [...new Set(values.map((value) => family(value.row)))].sort();
  const body = el(
    "div.plots",
    el("div.caption", el("b", "In use"), reading),
    plots[0],
    el("div.caption", el("b.grow", "Address ↑"), legend.map((each) => el(`span.dim.swatch.${each}`, FAMILIES[each]))),
    el("div.stack", plots[1], labels),
    el("div.caption", el("span.grow"), extent),
  );
  const view = { nodes: [side, el("section", bar, body, details)], show, keys, hint: "Value or shape" };
  return view;
}
