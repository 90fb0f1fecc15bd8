// The views of one compile, and the data that they share.

function load(facts, [text, ...code]) {
  const data = { ...facts, lines: text.split("\n") };
  data.steps.forEach((step, number) => {
    const changed = number > 0 && step.state !== data.steps[number - 1].state;
    const label = step.reference || (number ? "(between passes)" : "(the input)");
    Object.assign(step, { number, changed, label, isPass: Boolean(step.name) });
  });
  Object.assign(page, {
    data,
    rows: new Array(data.lines.length),
    changes: data.steps.filter((step) => step.changed || !step.number), // By the state that each made.
    kernels: new Map(data.kernels),
    neighbours: new Map(data.neighbours),
    code: data.code.map(([stage, kernels]) => [stage, new Map(kernels.map(([name, at]) => [name, code[at]]))]),
  });
  // Several views need these at their first click.
  for (const step of page.changes.slice(1)) changeTo(step.state);
  const last = moduleAt(data.states.length - 1);
  homesIn(last);
  fusionsOf(last);
  connect(last.entry);

  const { error, failedIn, command } = data;
  // The message of a crash has this line already.
  const running = failedIn && !error.includes(`running: ${failedIn}`) ? `\n  running: ${failedIn}` : "";
  return error ? [`${error.replace(/$/m, () => running)}\nTo reproduce it: ${command}`] : [];
}

const showCommandWith = (option) => showCommand(`${page.data.printing} ${option}`);

start({ passes: passesView, stats: statsView, graph: graphView, buffers: buffersView, fusions: fusionsView }, load);
