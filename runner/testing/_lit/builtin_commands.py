"""lit's own cat and diff, as functions that a server can run. lit starts a Python for each."""

import os
import sys

import lit
from lit.builtin_commands import cat, diff

from ..._base.entry import Entry

LIT_FOLDER = os.path.dirname(os.path.abspath(lit.__file__))
_SCRIPTS = os.path.join(LIT_FOLDER, "builtin_commands", "")


def run_cat() -> None:
    cat.main(sys.argv)


def run_diff() -> None:
    diff.main(sys.argv)


ENTRIES = {f"{_SCRIPTS}cat.py": Entry.of(run_cat), f"{_SCRIPTS}diff.py": Entry.of(run_diff)}
