// Where an instruction came from: the passes that made it, its earlier names, its line of Python.

function nameBefore(state, name) {
  const { renames } = page.data.states[state];
  return Object.hasOwn(renames, name) ? renames[name] : name;
}

// Whether a change gained or lost a line that declares this name.
function isAmong(lines, name) {
  const starts = [`  %${name} = `, `  ROOT %${name} = `];
  return lines.some((line) => page.data.lines[line].startsWith(starts[0]) || page.data.lines[line].startsWith(starts[1]));
}

// What an instruction of one state is called in another, if it is there.
function nameIn(wanted, state, name) {
  for (; state > wanted; state--) name = nameBefore(state, name);
  for (; state < wanted; state++) {
    const { renames } = page.data.states[state + 1];
    const { added, removed } = changeTo(state + 1);
    const heir = Object.keys(renames).find((each) => renames[each] === name);
    // A pass may copy it into a fusion and keep it too.
    if (heir && isAmong(removed, name) && !isAmong(added, name)) name = heir;
  }
  return name;
}

// The step that made an instruction and those that changed it, each with its name then and before.
function historyOf(state, name) {
  const history = [];
  for (; state > 0; state--) {
    const { added, removed } = changeTo(state);
    if (!isAmong(added, name)) continue;
    const earlier = nameBefore(state, name);
    history.unshift({ step: page.changes[state], name, earlier });
    if (earlier === name && !isAmong(removed, name)) return history;
    name = earlier;
  }
  return [{ step: page.changes[0], name, earlier: name }, ...history];
}

// FILE:LINE, or nothing.
const placeOf = (line) => page.data.places[page.data.placeOfLine[line]];

// What XLA adds has no line of its own, but in the scheduled module a neighbour's is known.
function originOf(state, { line, name }) {
  const near = state === page.data.reached["hlo-backend"] && page.neighbours.get(name);
  return placeOf(line) || (near ? `near ${near}` : "");
}

function originLine(state, row) {
  const origin = originOf(state, row);
  return origin !== "" && el("p.origin", el("span.dim", "Python "), origin);
}
