"""A find as a lit test, and as a report for XLA's tracker."""

import re
import textwrap
from pathlib import Path

from hlo_lit._base import host
from hlo_lit._base.files import write_whole

from ..._harness.placing import Surroundings
from ..._text import directives
from . import faults
from .finds import Find

_DIFF_LINES = 60


def write(find: Find, folder: Path) -> Path:
    """The test comes last, as it is what marks the fault as known."""
    test = folder / f"{find.fault.stem}.hlo"
    write_whole(test.with_suffix(".md"), _report(find, test.name).encode(errors="replace"))
    write_whole(test, _test(find, folder).encode(errors="surrogateescape"))
    return test


def _build(find: Find) -> str:
    return str(find.predicate.compile.build)


def _blame(find: Find) -> str:
    if not find.culprit:
        return "No pass is shown to make it."
    return f"Pass: {find.culprit.name or 'none'} ({find.culprit.evidence})."


def _test(find: Find, folder: Path) -> str:
    module = find.text
    head = find.predicate.as_test(module, Surroundings(folder)).removesuffix(module).rstrip("\n")
    if find.predicate.compile.platform == "cpu" and "target" not in find.predicate.compile.origins:
        head += f"\n// REQUIRES: {host.MACHINE}"
    notes = [f"This test fails for as long as the fault is there, as in {_build(find)}:"]
    notes += [*directives.quoted(_message(find), 3), _blame(find)]
    lines = [head, f"{faults.MARK}{find.fault}"]
    return "\n".join([*lines, *(f"// COM: {each}" for each in notes), "", module])


def _message(find: Find) -> str:
    """Without the paths of this machine."""
    failure = find.outcome.failure
    values = failure.check if failure and failure.kind == "wrong result" else ""
    text = re.sub(r"\S*module\.hlo:? ?", "", f"{find.outcome.detail}\n{values}".strip())
    return re.sub(r"(?s)\s*Suspected Python Code Location.*<no source information>\s*", "\n", text)


def _report(find: Find, name: str) -> str:
    def block(text: str, language: str = "") -> str:
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence}{language}\n{text.strip()}\n{fence}"

    diff = (find.culprit.diff if find.culprit else "").splitlines()[2:]
    reference = (
        "The reference is the module as it is written, evaluated by XLA's `HloEvaluator`; "
        "for a sharded module, on one device."
    )
    parts = [
        f"# {textwrap.shorten(str(find.fault), 120, placeholder=' ...')}",
        f"Seen in {_build(find)} on {host.MACHINE}, with this module, `{name}`:",
        block(find.text),
        "To reproduce it with hlo-lit, which drives the compiler in that wheel:",
        block(find.predicate.command(name), "sh"),
        block(_message(find)),
        reference if find.fault.symptom.startswith(faults.WRONG_RESULT) else "",
        _blame(find),
        block("\n".join(diff[:_DIFF_LINES]), "diff") if diff else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
