// The states of the module. Each distinct line has a number, and a state is a list of them.

const CONTEXT = 3;
const INSTRUCTION = /^\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\(/;
const HEADING = /^(ENTRY )?%([\w.-]+) .*\{$/;
const REFERENCE = new RegExp(`${STRING}|%([\\w.-]+)`, "g");

// Keeps the results of a function of one argument, or the last `limit` of them.
function remembered(compute, limit = Infinity) {
  const known = new Map();
  return (key) => {
    if (!known.has(key)) {
      if (known.size >= limit) known.delete(known.keys().next().value);
      known.set(key, compute(key));
    }
    return known.get(key);
  };
}

const linesOf = remembered((state) => {
  const { runs } = page.data.states[state];
  const numbers = [];
  for (let at = 0; at < runs.length; at += 2) {
    for (let n = 0; n < runs[at + 1]; n++) numbers.push(runs[at] + n);
  }
  return numbers;
}, 4);

// What a line declares. `key` is what it is known by from one state to the next.
const readLine = remembered((line) => {
  const text = page.data.lines[line];
  const instruction = INSTRUCTION.exec(text);
  if (instruction) {
    const [, name, shape, opcode] = instruction;
    return { line, key: name, name, shape, opcode };
  }
  const heading = HEADING.exec(text);
  if (heading) return { line, key: "{", computation: heading[2], isEntry: Boolean(heading[1]) };
  return { line, key: text.startsWith("HloModule ") ? "{" : ` ${text}` };
});

// The names that an instruction uses: operands, control predecessors and computations.
const namesIn = remembered((line) =>
  [...page.data.lines[line].matchAll(REFERENCE)].flatMap((match) => match[1] ?? []).slice(1),
);

// The computations by name. The header and the tables of source locations are the one named "".
const moduleAt = remembered((state) => {
  let current = { name: "", rows: [], instructions: [] };
  const module = { computations: new Map([["", current]]), homes: new Map(), entry: current };
  for (const row of linesOf(state).map(readLine)) {
    if (row.computation) {
      current = { name: row.computation, rows: [], instructions: [] };
      module.computations.set(current.name, current);
      if (row.isEntry) module.entry = current;
    }
    if (row.name) {
      current.instructions.push(row);
      module.homes.set(row.name, { row, computation: current });
    }
    if (row.key !== " ") current.rows.push(row);
  }
  const header = page.data.lines[module.computations.get("").rows[0].line];
  return { ...module, isScheduled: header.includes("is_scheduled=true") };
}, 8);

const calleesOf = (module, row) =>
  namesIn(row.line)
    .filter((name) => module.computations.has(name) && isCalled(row, name))
    .map((name) => module.computations.get(name));

// An operand may share its name with a computation, but only a computation follows "=" or "{".
function isCalled(row, name) {
  const text = page.data.lines[row.line];
  return /computations=\{/.test(text) || text.includes(`=%${name}`);
}

// The lines that a state gained and lost.
const changeTo = remembered((state) => {
  const [before, after] = [linesOf(state - 1), linesOf(state)];
  const seen = new Uint8Array(page.data.lines.length);
  for (const line of before) seen[line] |= 1;
  for (const line of after) seen[line] |= 2;
  return {
    added: after.filter((line) => seen[line] === 2),
    removed: before.filter((line) => seen[line] === 1),
  };
});

// The most of these numbers that are in rising order.
function inOrder(numbers) {
  const ends = [];
  const before = new Map();
  for (const number of numbers) {
    let [low, high] = [0, ends.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (ends[middle] < number) low = middle + 1;
      else high = middle;
    }
    before.set(number, ends[low - 1]);
    ends[low] = number;
  }
  const kept = new Set();
  for (let at = ends.at(-1); at !== undefined; at = before.get(at)) kept.add(at);
  return kept;
}

// Instructions keep their names through a pass, so they pair off by name, in linear time.
function diffRows(before, after, orderCounts) {
  const places = new Map(before.map((row, at) => [row.key, at]));
  const staying = new Set(after.map((row) => row.key));
  const unmoved = inOrder(after.flatMap((row) => places.get(row.key) ?? []));
  const rows = [];
  const addRemovedAfter = (place) => {
    for (let at = place + 1; at < before.length && !staying.has(before[at].key); at++) {
      rows.push({ mark: "-", line: before[at].line });
    }
  };
  addRemovedAfter(-1);
  for (const { key, line } of after) {
    const place = places.get(key);
    const old = before[place]?.line;
    if (old === undefined) rows.push({ mark: "+", line });
    else if (old !== line) rows.push({ mark: "-", line: old, other: line }, { mark: "+", line, other: old });
    else rows.push({ mark: orderCounts && !unmoved.has(place) ? "↕" : null, line });
    if (old !== undefined) addRemovedAfter(place);
  }
  return rows;
}

// The rows of the diff that leads to a state, with those far from a wanted change in gaps.
function diffTo(state, isWanted) {
  const [before, after] = [moduleAt(state - 1), moduleAt(state)];
  const names = new Set(["", after.entry.name, ...after.computations.keys(), ...before.computations.keys()]);
  const shown = [];
  for (const name of names) {
    const sides = [before, after].map((each) => each.computations.get(name)?.rows ?? []);
    const rows = diffRows(...sides, after.isScheduled);
    const near = new Uint8Array(rows.length);
    rows.forEach((row, at) => {
      if (row.mark && isWanted(row)) near.fill(1, Math.max(0, at - CONTEXT), at + CONTEXT + 1);
    });
    if (!near.includes(1)) continue;
    near[0] = 1;
    near.forEach((_, at) => (near[at] ||= near[at - 1] && (near[at + 1] || near[at + 2])));
    rows.forEach((row, at) => {
      if (near[at]) shown.push(row);
      else if (near[at - 1]) shown.push({ hidden: [row] });
      else shown.at(-1).hidden.push(row);
    });
    shown.push({ blank: true });
  }
  return shown;
}

// Whether a line holds the search text.
const matches = (line) => lowered(line).includes(page.query);
const lowered = remembered((line) => page.data.lines[line].toLowerCase());

// A class that colours an instruction.
function family({ opcode }) {
  if (opcode === "fusion") return "fusion";
  if (/^(parameter|constant|iota)$/.test(opcode)) return "source";
  if (/^(custom-call|dot|convolution|ragged-dot)$/.test(opcode)) return "library";
  if (/^(copy|transpose)/.test(opcode)) return "movement";
  if (/^(all-|collective-|reduce-scatter|ragged-all|send|recv)/.test(opcode)) return "collective";
  return /^(while|conditional|call|async-)/.test(opcode) ? "control" : "plain";
}

function shortShape({ shape }, limit = 26) {
  const text = shape.replace(/(?<=\])\{[^}]*\}|\/\*.*?\*\//g, "");
  return text.length > limit ? `${text.slice(0, limit - 1)}…` : text;
}

const FAMILIES = {
  fusion: "fusion",
  source: "parameter or constant",
  library: "dot or library call",
  movement: "copy",
  collective: "collective",
  control: "control flow",
  plain: "other",
};
