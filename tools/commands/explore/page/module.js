// The states of the module. Each distinct line has a number, and a state is a list of them.

const CONTEXT = 3;
const RESULT = / = (.*?) ([a-z][\w-]*)\(/;
const DECLARATION = /^ +(?:ROOT )?%([\w.-]+) = /;
const HEADING = /^(ENTRY )?%([\w.-]+) .*\{$/;
const REFERENCE = new RegExp(`${STRING}|%([\\w.-]+)`, "g");

const linesOf = remembered((state) => {
  const { runs } = page.data.states[state];
  const numbers = [];
  for (let at = 0; at < runs.length; at += 2) {
    for (let n = 0; n < runs[at + 1]; n++) numbers.push(runs[at] + n);
  }
  return numbers;
}, 4);

// What a line declares. `key` is what it is known by from one state to the next. A state may have
// 50,000 lines, so the rest is read only when it is asked for.
class Row {
  #result;
  #references;
  constructor(line) {
    this.line = line;
    this.text = page.data.lines[line];
    this.name = DECLARATION.exec(this.text)?.[1];
    this.computation = this.name ? undefined : HEADING.exec(this.text)?.[2];
    this.key = this.name ?? (this.computation || this.text.startsWith("HloModule ") ? "{" : ` ${this.text}`);
  }
  get shape() {
    return (this.#result ??= RESULT.exec(this.text))[1];
  }
  get opcode() {
    return (this.#result ??= RESULT.exec(this.text))[2];
  }
  // The operands and control predecessors that it names, and the computations.
  get references() {
    if (this.#references) return this.#references;
    const [inputs, callees] = [new Set(), new Set()];
    for (const { 1: name, index } of [...this.text.matchAll(REFERENCE)].slice(1)) {
      if (name) (namesComputation(this.text, index) ? callees : inputs).add(name);
    }
    return (this.#references = { inputs: [...inputs], callees: [...callees] });
  }
}
const readLine = (line) => (page.rows[line] ??= new Row(line));

// The computations by name. The header and the tables of source locations are the one named "".
const moduleAt = remembered((state) => {
  let current = { name: "", rows: [], instructions: [] };
  const module = { computations: new Map([["", current]]), entry: current };
  for (const line of linesOf(state)) {
    const row = readLine(line);
    if (row.computation) {
      current = { name: row.computation, rows: [], instructions: [] };
      module.computations.set(current.name, current);
      if (row.text.startsWith("ENTRY ")) module.entry = current;
    }
    if (row.name) current.instructions.push(row);
    if (row.key !== " ") current.rows.push(row);
  }
  return { ...module, state, isScheduled: module.computations.get("").rows[0].text.includes("is_scheduled=true") };
}, 8);

// The row and the computation of each instruction, by its name.
const homesIn = remembered(({ computations }) => {
  const homes = new Map();
  for (const computation of computations.values()) {
    for (const row of computation.instructions) homes.set(row.name, { row, computation });
  }
  return homes;
}, 4);

const calleesOf = (module, row) => row.references.callees.flatMap((name) => module.computations.get(name) ?? []);

function callersOf(module, { name }) {
  const calls = (row) => row.text.includes(`%${name}`) && row.references.callees.includes(name);
  if (name === module.entry.name) return [];
  return [...module.computations.values()].flatMap((each) => each.instructions.filter(calls));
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
    if (sides[0].length === sides[1].length && sides[0].every((row, at) => row === sides[1][at])) continue;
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

// Whether a line holds the search text, or comes from a line of Python that does.
const matches = (line) => holds(page.data.lines[line]) || holds(placeOf(line));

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
