// The views of two compiles.

const headsOfSides = () => page.data.sides.map(({ compiler }) => compiler);

function passesView() {
  if (!page.data.partings.length) return emptyView("No pass sets the two apart, as far as both compiles got.");
  const items = page.data.partings.map(({ pass, sentence, command, changes }, at) => ({
    label: pass === null ? "(the input)" : pass || "(between passes)",
    facts: at ? "for good" : "first",
    title: sentence,
    command,
    heads: headsOfSides(),
    rows: pairedRows(changes, "hlo"),
  }));
  return sidesView(items, "Where the modules part", "Text in a line");
}

function kernelsInWords() {
  const { stage, same, pairs } = page.data.kernels;
  const tally = (isOfKind) => pairs.filter(({ sides }) => isOfKind(...sides)).reduce((sum, { times }) => sum + times, 0);
  const kinds = [(old, fresh) => old && fresh, (_, fresh) => !fresh, (old) => !old];
  const [changed, gone, added] = kinds.map(tally).map(count);
  const compared = stage ? `HLO and ${STAGES[stage][0]}` : "HLO";
  return `Of the kernels and library calls, ${changed} changed, ${gone} went, ${added} came, and ${count(same)} kept their ${compared}.`;
}

// A large model has thousands, each with its code.
const kernelItems = remembered(() =>
  page.data.kernels.pairs.map(({ sides, times, hlo, code }) => {
    const [old, fresh] = sides;
    const kind = !old ? "came" : !fresh ? "went" : hlo.length ? "changed" : "other code";
    let rows;
    return {
      label: (fresh ?? old)[0],
      facts: times > 1 ? `${times} × ${kind}` : kind,
      title: (fresh ?? old)[0],
      remarks: [!hlo.length && "the same HLO", times > 1 && `and ${count(times - 1)} more like it`].filter(Boolean).join(" · "),
      heads: sides.map((each) => each?.join("  ") ?? "none"),
      get rows() {
        return (rows ??= [...pairedRows(hlo, "hlo"), ...pairedRows(code, syntaxOf(page.data.kernels.stage))]);
      },
    };
  }),
);

function kernelsView() {
  if (!page.data.kernels) return emptyView("The kernels cannot be compared, as a compile did not get that far.");
  return page.data.kernels.pairs.length ? sidesView(kernelItems(), kernelsInWords(), "Text in HLO or code") : emptyView(kernelsInWords());
}

function linesView() {
  const { changes, stage, verdict } = page.data;
  if (!changes.length) return emptyView(verdict);
  const items = changes.map((each) => ({
    label: each.new ?? each.old,
    facts: !each.old ? "came" : !each.new ? "went" : "changed",
    title: each.new ?? each.old,
    heads: headsOfSides(),
    rows: pairedRows([each], syntaxOf(stage)),
  }));
  return sidesView(items, verdict, "Text in a line");
}

function load(facts) {
  page.data = facts;
  return facts.sides.flatMap(({ error }, side) => (error ? [`${SIDES[side]}: ${error}`] : []));
}

start({ figures: figuresView, passes: passesView, kernels: kernelsView, lines: linesView }, load);
