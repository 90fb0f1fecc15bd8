// Colours lines of HLO, LLVM IR and assembly, and marks what changed or was searched for.

const LONG_LINE = 900;
const LEAD = 120;
const STRING = String.raw`"(?:\\.|[^"\\])*"`;
const NUMBER = String.raw`-?\b\d[\w.+-]*`;
const syntax = (kinds) => ({
  kinds: Object.keys(kinds),
  pattern: new RegExp(Object.values(kinds).map((each) => `(${each})`).join("|") + "|\\w+", "g"),
});
const SYNTAX = {
  hlo: syntax({
    literal: `${STRING}|(?<= (?:constant|parameter)\\()[^)]+`,
    name: String.raw`%[\w.-]+`,
    fold: ", (?:metadata|backend_config)=",
    comment: String.raw`/\*.*?\*/|(?<=\])\{[^}]*\}`,
    type: String.raw`\b[a-z]\w*\[[\d,<=?]*\]`,
    operation: String.raw`(?<= )[a-z][\w-]*(?=\()`,
    keyword: String.raw`\b(?:ROOT|ENTRY|HloModule)\b`,
  }),
  llvm: syntax({
    comment: String.raw`;.*|, ![\w.]+ !\d+`,
    name: String.raw`[%@](?:${STRING}|[-\w.$]+)`,
    keyword: String.raw`^define\b|^[-\w.$]+:`,
    operation: String.raw`(?<== |^  )(?:tail )?[a-z]+`,
    type: String.raw`\b(?:i\d+|ptr|float|double|half|bfloat|void|label)\b`,
    literal: `${STRING}|${NUMBER}`,
  }),
  mlir: syntax({
    comment: "//.*",
    name: String.raw`[%@#^][-\w.$]+`,
    operation: String.raw`\b[a-z]\w*\.[a-z][\w.]*`,
    type: String.raw`\b(?:tensor|memref|vector|index|[su]?i\d+|b?f\d+\w*)\b`,
    literal: `${STRING}|${NUMBER}`,
  }),
  assembly: syntax({
    comment: String.raw`//.*|[;#] .*`,
    name: String.raw`%[\w.]+`,
    keyword: String.raw`^\S+:|(?<=^\s{0,9})\.\w+`,
    operation: String.raw`(?<=^\s{1,9}(?:@\S{1,12} )?)[a-z][\w.:]*`,
    literal: `${STRING}|${NUMBER}`,
  }),
};

// The title and the syntax of each stage.
const STAGES = {
  hlo: ["HLO", "hlo"],
  mlir: ["MLIR", "mlir"],
  ttir: ["Triton IR", "mlir"],
  ttgir: ["TritonGPU IR", "mlir"],
  llvm: ["LLVM IR", "llvm"],
  ptx: ["PTX", "assembly"],
  asm: ["Assembly", "assembly"],
};
const syntaxOf = (stage) => (STAGES[stage] ?? STAGES[stage.split("-")[0]] ?? STAGES.asm)[1];

// The words of `text` between what it shares with `other` at both ends, less those that moved.
function differences(text, other) {
  const [own, theirs] = [text, other].map((each) => each.match(/[%\w.-]+|[^]/g) ?? []);
  const most = Math.min(own.length, theirs.length);
  let head = 0;
  let tail = 0;
  while (head < most && own[head] === theirs[head]) head++;
  while (head + tail < most && own.at(-1 - tail) === theirs.at(-1 - tail)) tail++;
  const middle = own.slice(head, own.length - tail);
  const shared = new Set(theirs.slice(head, theirs.length - tail));
  const reordered = middle.every((word) => shared.has(word));
  let at = own.slice(0, head).join("").length;
  return middle.flatMap((word) => {
    at += word.length;
    return reordered || !shared.has(word) ? [[at - word.length, at, "changed"]] : [];
  });
}

// An operand may share its name with a computation, so only the text before a name tells which it is.
function namesComputation(text, at) {
  if (at === 0 || text[at - 1] === "=" || text.startsWith("ENTRY ")) return true;
  const list = text.lastIndexOf("computations={", at);
  return list >= 0 && text.indexOf("}", list) > at;
}

// The address knows an unfolded line by a hash of its text.
const hashOf = (text) => [...text.slice(0, 4 * LONG_LINE)].reduce((sum, each) => (sum * 33 + each.charCodeAt(0)) >>> 0, 0).toString(36);
const unfoldedLines = () => page.options.get("unfolded")?.split(",") ?? [];

// Options: `other`, the line to compare with; `linkTo`, which gives the view and words for a name,
// and a computation's starts with "@"; `offset`, where the current match starts; `mark`, the sign in
// the margin; `title`.
function codeRow(line, language, options = {}) {
  const { other, linkTo, offset, mark, title } = options;
  const whole = isOn("unfolded") && unfoldedLines().includes(hashOf(line));
  const found = occurrences(line).map(([start, end]) => [start, end, start === offset ? "found.now" : "found"]);
  const spans = [...(other ? differences(line, other) : []), ...found];
  // Of a long line we show the start, and the part where the mark is that matters most.
  const first = offset ?? found[0]?.[0] ?? spans[0]?.[0];
  const limit = whole ? Infinity : spans.length || language !== "hlo" || line[0] === " " ? LONG_LINE : 2 * LEAD;
  const skipped = spans.length && first + LEAD > limit && line.length > limit ? first - 2 * LEAD : 0;
  const rest = skipped ? `${line.slice(0, LEAD)}…${line.slice(LEAD + skipped + 1)}` : line;
  const text = rest.slice(0, limit);
  const marks = new Map();
  for (const [start, end, kind] of spans) {
    const by = start < LEAD ? 0 : skipped;
    if (by && start - by <= LEAD) continue;
    for (let at = start - by; at < Math.min(end - by, text.length); at++) marks.set(at, kind);
  }
  const row = el("div.row", { "data-mark": mark, title });
  function unfold() {
    page.options.set("unfolded", [...unfoldedLines(), hashOf(line)]);
    row.replaceChildren(...codeRow(line, language, options).childNodes);
    focusOn(row);
    writeAddress();
  }
  const folded = (label) => action("span.folded", unfold, { title: "Show (a)" }, label);

  const put = (start, end, kind) => {
    const linked = linkTo && kind === "name";
    const name = linked && (namesComputation(text, start) ? "@" : "") + text.slice(start + 1, end);
    const parent = linked ? row.appendChild(link(null, ...linkTo(name), "", { class: "name" })) : row;
    for (let at = start; at < end; start = at) {
      while (at < end && marks.get(at) === marks.get(start)) at++;
      const classes = [!linked && kind, marks.get(start)].filter(Boolean).join(".");
      const piece = text.slice(start, at);
      parent.append(classes ? el(`span.${classes}`, piece) : piece);
    }
  };

  const { kinds, pattern } = SYNTAX[language];
  const tokens = [...text.matchAll(pattern)].map((match) => ({
    start: match.index,
    end: match.index + match[0].length,
    kind: kinds[match.slice(1).findIndex(Boolean)],
  }));
  let done = 0;
  for (const { start, end, kind } of tokens) {
    if (start < done || !kind) continue;
    put(done, start);
    if (kind !== "fold") put(start, (done = end), kind);
    else {
      const stop = tokens.find((each) => each.kind === "fold" && each.start > start)?.start ?? text.length;
      const isMarked = [...marks.keys()].some((at) => start <= at && at < stop);
      if (whole || isOn("metadata") || isMarked) put(start, (done = end));
      else {
        row.append(folded(`${text.slice(start, end)}…`));
        done = stop;
      }
    }
  }
  const endsFolded = row.lastChild?.className === "folded" && done === text.length;
  put(done, text.length);
  if (text !== line && !endsFolded) row.append(folded(` … ${count(line.length - text.length)} more characters`));
  return row;
}
