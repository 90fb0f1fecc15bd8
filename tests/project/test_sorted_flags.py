"""Each flag is sorted once, and one that changes a compile has a test or a reason."""

import collections
import re
import tomllib
from pathlib import Path

from hlo_lit.tools._harness import flag_table

SUITE = Path(__file__).parents[2] / "testsuite"
KNOWN = flag_table.known()


def flags_at_two_values():
    tested = set()
    for path in SUITE.rglob("*.hlo"):
        commands = " ".join(re.findall(r"(?m)^// (?:RUN|MATRIX):(.*)", path.read_text()))
        values = collections.Counter(n for n, _ in set(re.findall(r"--(xla_\w+)=(\S*)", commands)))
        tested |= {name for name, count in values.items() if count > 1}
    return tested


TESTED = flags_at_two_values()


def test_each_installed_flag_is_sorted():
    assert [each.name for each in flag_table.installed() if each.kind not in flag_table.KINDS] == []


def test_no_flag_is_in_two_sections():
    sections = tomllib.loads(flag_table.TABLE.read_text())
    assert sum(map(len, sections.values())) == len(KNOWN)


def test_each_flag_that_changes_a_compile_has_a_test_or_a_reason():
    lacking = {e.name for e in KNOWN.values() if e.kind == "compile"} - TESTED
    assert lacking == {e.name for e in KNOWN.values() if e.untested and e.reason}


def test_no_tested_flag_is_said_to_have_no_effect_on_a_compile():
    assert {name for name in TESTED if KNOWN[name].kind not in ("compile", "dumps")} == set()
