"""Checks hlo-lit diff on real output, at every stage: a module equals a copy in which everything
has another name, and differs from its own listing with one line dropped.

usage: python benchmarks/check_diff_renaming.py MODULE [hlo-opt flags]
"""

import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from hlo_lit._client import attempt
from hlo_lit._request import settings
from hlo_lit._resolve import resolve
from hlo_lit.tools._text import code_blocks, compare

BIN = Path(sys.executable).parent
CODE = ("llvm-before-optimizations", "llvm", "ptx", "sass", "asm")
STAGES = ("hlo", "hlo-backend", "buffer-assignment", "thunks", *CODE)
TRIALS = 20


def printed(*arguments: str) -> str:
    given = settings.parse(arguments)
    result = attempt(resolve(given.inputs[0], given))
    assert not result.failure, result.failure
    return result.text


def hidden_changes(stage: str, listing: str) -> int:
    """How many of some dropped instructions go unseen."""
    lines, whole = listing.split("\n"), code_blocks.blocks(stage, listing)
    code = [at for at, line in enumerate(lines) if re.match(r"\s+(/\*\w+\*/ )?[%a-zA-Z]", line)]
    picked = random.Random(0).sample(code, min(TRIALS, len(code)))
    others = (code_blocks.blocks(stage, "\n".join(lines[:at] + lines[at + 1 :])) for at in picked)
    return sum(not compare.compare(whole, each).changes for each in others)


def main() -> None:
    module, flags = sys.argv[1], sys.argv[2:]
    text = printed(module, "--platform=transforms")
    numbers: dict[str, int] = {}
    renamed = re.sub(
        r"%[\w.-]+", lambda name: f"%n.{9999 - numbers.setdefault(name[0], len(numbers))}", text
    )
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, name)) for name in ("old.hlo", "new.hlo")]
        for file, contents in zip(files, (text, renamed), strict=True):
            Path(file).write_text(contents)
        for stage in filter(printed("--list-stages", *flags).split().__contains__, STAGES):
            chosen = [*flags, f"--stage={stage}"]
            command = [str(BIN / "hlo-lit"), "diff", *files, "--", *chosen]
            result = subprocess.run(command, capture_output=True, text=True)
            hidden = hidden_changes(stage, printed(files[0], *chosen)) if stage in CODE else 0
            print(f"{stage}: {'DIFFERS' if result.returncode else 'same'}, {hidden} changes hidden")
            if result.returncode:
                print(*(result.stderr + result.stdout).split("\n")[:40], sep="\n")
            faults += bool(result.returncode) + hidden
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
