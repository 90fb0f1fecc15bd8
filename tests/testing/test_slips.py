"""One slip of the keyboard in a passing test makes it red, is found by audit, or changes nothing.

For a larger run: HLO_LIT_SLIPS=2000 pytest -s tests/testing/test_slips.py
"""

import collections
import os
import random
import re
from pathlib import Path

from helpers import write_suite

from hlo_lit.testing._model import KEYWORDS, LitFile
from hlo_lit.tools._harness import findings
from hlo_lit.tools._harness.suites import Suite

SUITE = Path(__file__).parents[2] / "testsuite"
KEYBOARD = ["1234567890-=", "qwertyuiop[]", "asdfghjkl;'", "zxcvbnm,./"]
SHIFTED = {":": ';"L', "_": "-)+"}


def names_in(text):
    """The spans of each kind of name."""
    file = LitFile(text)
    words = "|".join(map(re.escape, [*file.prefixes, *KEYWORDS]))
    patterns = {
        "directive": rf"^// ((?:{words})[-A-Z]*:)",
        "prefix": r"(?:--check-prefix(?:es)?=|^// MATRIX: )([A-Z][-\w]*)",
        "flag": r"(?<= )--([a-z][-\w]+)",
        # A version's digits are a value: another release is no misspelling.
        "feature": r"(?:^// (?:REQUIRES|UNSUPPORTED): |%if |&& |\|\| )[(!]*([a-z][-a-zA-Z]+)",
    }
    spans = collections.defaultdict(list)
    for line in re.finditer(r"(?m)^// .*", text):
        for_lit = re.match(rf"// ({'|'.join(KEYWORDS)}):", line[0])
        for kind, pattern in patterns.items():
            for each in re.finditer(pattern, line[0]) if for_lit or kind == "directive" else ():
                if kind != "feature" or each[1] in "".join(file.features()):
                    spans[kind].append((line.start() + each.start(1), line.start() + each.end(1)))
    return spans


def slipped(word, chance):
    at = chance.randrange(len(word))
    key = word[at]
    row = next((each for each in KEYBOARD if key.lower() in each), key.lower() + "x")
    place = row.index(key.lower())
    beside = SHIFTED.get(key) or row[max(place - 1, 0) : place] + row[place + 1 : place + 2]
    near = chance.choice(beside.upper() if key.isupper() else beside)
    swapped = word[:at] + word[at + 1 : at + 2] + key + word[at + 2 :]
    others = ["", key * 2, near, key + near, key.swapcase(), f" {key}"]
    forms = [swapped, *(word[:at] + each + word[at + 1 :] for each in others)]
    return chance.choice([each for each in forms if each.strip() != word])


def meaning(text):
    text = re.sub(r"(?<=-)0+(?=\d)", "", text)  # 00.11 is the version 0.11.
    file, lines = LitFile(text), text.split("\n")
    checks = [(*e, lines[e.line - 1].partition(":")[2]) for e in file.directives(file.prefixes)]
    return checks, [each[:3] for each in file.keywords()], file.rows()


def outcome(folder, before, after):
    suite = Suite([str(write_suite(folder, {"t.hlo": after}) / "t.hlo")])
    if findings.in_the_text(suite.tests[0], LitFile(after)):
        return "finding"
    if any(suite.run(each).verdict not in ("PASS", "UNSUPPORTED") for each in suite.tests):
        return "red"
    if meaning(before) == meaning(after):
        return "same"
    return "finding" if findings.findings_in(suite, suite.tests) else "ESCAPED"


def test_no_slip_goes_unnoticed(tmp_path):
    texts = [each.read_text() for each in sorted(SUITE.glob("cpu/**/*.hlo"))]
    # These pass wherever the suite runs, and need no other file.
    texts = [e for e in texts if not re.search(r"XFAIL|%S|jaxlib-|x86_64|aarch64|llvm-filec", e)]
    sites = collections.defaultdict(list)
    for text in texts:
        for kind, spans in names_in(text).items():
            sites[kind] += ((text, *span) for span in spans)
    for path in sorted(SUITE.rglob("*.hlo")):
        # A test that a slip would skip for ever need not be able to run here.
        sites["feature"] += ((path.read_text(), *e) for e in names_in(path.read_text())["feature"])
    chance, counts, escaped = random.Random(14), collections.Counter(), []
    for number in range(int(os.environ.get("HLO_LIT_SLIPS", "120"))):
        kind = sorted(sites)[number % len(sites)]
        text, start, end = chance.choice(sites[kind])
        word = slipped(text[start:end], chance)
        found = outcome(tmp_path, text, text[:start] + word + text[end:])
        counts[kind, found] += 1
        escaped += [(text[start:end], word, text[:60])] * (found == "ESCAPED")
    print(sorted(counts.items()))
    assert not escaped, "\n".join(map(str, escaped))
    assert {kind for kind, _ in counts} == {"directive", "feature", "flag", "prefix"}
