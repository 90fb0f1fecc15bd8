"""The part of the audit that needs only a test's text."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlo_lit.testing._model import KEYWORDS, KINDS, LitFile

_KINDS = ("", *(f"-{each}" for each in KINDS))
_REMARKS = ("ALLOW_RETRIES", "AUDIT-OK", "COM", "FIXME", "NOTE", "TODO")
_WORD = re.compile(r"//[ \t]*([A-Za-z][-\w]*)(?:\{[^}]*\})?([ \t]*:)?")

_COMMENT = re.compile(r"(?://|/\*)[^\w\n]*(\w.*)")
# It may start with a prefix such as H100, but has no colon there, and nothing of a pattern.
_PROSE = re.compile(r"[^\s:;]+(,? [a-z]+[,.]?( [^{\[%=]*)|[,.]( [^{\[%=]*)?)|\w+'s .*")

_OTHER_JUDGES = re.compile(r"--expect=|\b(not|diff|cmp|grep|test|hlo-lit run)\s")


class Finding(NamedTuple):
    line: int
    kind: str
    message: str


def findings(file: LitFile) -> Iterator[Finding]:
    ignored = list(_ignored_directives(file))
    yield from ignored
    yield from _slips(file, {each.line for each in ignored})
    if cut := file.cut_off():
        message = f"lit stops reading at the END. on line {cut[0].line}; remove one or the other"
        yield Finding(cut[1][0].line, "ignored", message)
    if (xfails := file.keywords("XFAIL")) and not file.keywords("XFAIL-REASON"):
        message = "any failure satisfies this XFAIL; add an XFAIL-REASON line"
        yield Finding(xfails[0].line, "xfail", message)

    has_budget = any("--expect=" in row.options for row in file.rows())
    # That a module compiles is claim enough, where some release is known to fail on it.
    is_known_fault = file.keywords("XFAIL-REASON")
    judged_otherwise = has_budget or is_known_fault or _OTHER_JUDGES.search(file.commands)
    parts = [file] if file.expects_a_failure() else file.sections()
    for part in parts:
        checks = part.directives(file.prefixes)
        kinds = {each.kind for each in checks}
        line = checks[0].line if checks else part.first_line
        if not checks and not judged_otherwise:
            yield Finding(line, "no-check", "nothing is checked here; add a CHECK or an --expect")
        if kinds - {"LABEL"} == {"NOT"}:
            message = "these checks only forbid; add one for something that must appear"
            yield Finding(line, "only-not", message)
        if checks and len(parts) > 1 and "LABEL" not in kinds:
            yield Finding(line, "no-label", "this section has no CHECK-LABEL to fence it; add one")


def _ignored_directives(file: LitFile) -> Iterator[Finding]:
    prefixes = file.prefixes
    checks = [prefix + kind for prefix in prefixes for kind in _KINDS]
    known = [*checks, *KEYWORDS]
    for number, line in file.lines():
        found = _WORD.search(line)
        if not found:
            continue
        word, colon = re.sub(r"-COUNT-[1-9]\d*$", "", found[1]), found[2]
        if word in _REMARKS or (word in known and colon == ":"):
            continue
        is_miscased = word.upper() in ("CHECK", "RUN") or ("-" in word and word.upper() in known)
        # Prose can start with a prefix such as CPU, but not with CHECK or CPU-NEXT.
        if word in known and (colon or word == "CHECK" or word not in (*prefixes, *KEYWORDS)):
            message = f"'{found[1]}' is ignored; put a colon right after it"
            yield Finding(number, "misspelled", message)
        elif colon and (word.isupper() or is_miscased):
            prefix = re.sub(rf"({'|'.join(_KINDS[1:])})$", "", word)
            nearest = difflib.get_close_matches(word.upper(), known, n=1, cutoff=0.8)
            if nearest and not (prefix == "CHECK" or _is_sibling(prefix, prefixes)):
                message = f"'{word}:' is ignored; did you mean '{nearest[0]}:'?"
                yield Finding(number, "misspelled", message)
            else:
                message = f"no RUN line selects the prefix {prefix}; add it to --check-prefixes"
                yield Finding(number, "unused-prefix", message)


def _slips(file: LitFile, reported: set[int]) -> Iterator[Finding]:
    """Comments that do nothing, but start one slip of the keyboard away from a directive."""
    known = [*(prefix + kind for prefix in file.prefixes for kind in _KINDS), *KEYWORDS]
    near = {each: re.compile(_one_slip_from(f"{each}:")) for each in known}
    active = {each.line for each in file.directives(file.prefixes)}
    active |= {each.line for each in file.keywords() if each.name != "MATRIX" or each.opens_comment}
    active |= reported
    for number, line in file.lines():
        if stray := re.search(r"-NOT:(\S) ", line):
            message = f"the '{stray[1]}' after the colon is part of what is forbidden; remove it"
            yield Finding(number, "misspelled", message)
        comment = None if number in active else _COMMENT.search(line)
        if not comment or _PROSE.fullmatch(comment[1]) or comment[1].startswith(_REMARKS):
            continue
        text = re.sub(r"-COUNT-[1-9]\d*", "", comment[1], count=1)
        # A missing colon is one slip, and a misspelling with it is still plain to see.
        texts = (text, re.sub(r"^([A-Z]{3,}-[A-Z]+) ", r"\1: ", text))
        meant = [each for each in known if any(map(near[each].match, texts))]
        if meant or re.match(r"\S*COUNT\S*:", text):
            name = max(meant, key=len, default="CHECK-COUNT-N")
            message = f"'{comment[1].split()[0]}' is ignored; did you mean '{name}:'?"
            yield Finding(number, "misspelled", message)


def _one_slip_from(word: str) -> str:
    """A pattern for it with a character changed, left out or added, or with two swapped."""
    forms = []
    for at in range(len(word)):
        before, here, after = re.escape(word[:at]), re.escape(word[at]), word[at + 1 :]
        forms += (
            [f"{before}(?:.?|.{here}){re.escape(after)}"] if after else [rf"{before}(.:|\W|.\s|$)"]
        )
        forms += [before + re.escape(after[0]) + here + re.escape(after[1:])] if after else []
    return "|".join(forms)


def _is_sibling(prefix: str, prefixes: list[str]) -> bool:
    """Whether it differs from a selected prefix only in digits, as SM80 does from SM90."""
    stems = {re.sub(r"\d", "", each) for each in prefixes}
    return prefix not in prefixes and re.sub(r"\d", "", prefix) in stems
