"""hlo-opt and FileCheck as a trial alters them. HLO_LIT_TRIAL holds the alteration, as JSON:

drop_flag    leave out this debug flag
disable      [platform, pass]: disable the pass wherever that platform's whole pipeline runs
record       log the passes that change a module in a whole pipeline
unoptimized  print the input instead of compiling it, and log FileCheck's verdicts
"""

import json
import os
import re
import subprocess
import sys
from typing import Any, NoReturn

from hlo_lit import Error, _command_line, _flags, _platforms
from hlo_lit.testing import _sections, _tools

_NOT_THE_WHOLE_PIPELINE = re.compile(r"passes|passes-file|st(op|art)-.*|(print|list|emit)-.*")


def hlo_opt() -> NoReturn:
    from hlo_lit.hlo_opt import run

    plan, arguments = trial(), sys.argv[1:]
    platform = _whole_pipeline_of(arguments)
    if flag := plan.get("drop_flag"):
        arguments = [each for each in arguments if each.partition("=")[0] != f"--{flag}"]
    if plan.get("unoptimized"):
        kept = re.compile(r"[^-]|-$|--(o=|format=|split-input-file|stable-syntax)")
        arguments = ["--platform=transforms", *filter(kept.match, arguments)]
    if platform and plan.get("disable", [None])[0] == platform:
        # XLA adds this to the passes that the test itself disables.
        arguments.append(f"--xla_disable_hlo_passes={plan['disable'][1]}")
    if platform and plan.get("record"):
        log(platform=platform, changed=_changed_by(arguments))
    sys.argv[1:] = arguments
    run()


def filecheck() -> None:
    """Fails only for the file as a whole: other sections' verdicts may lie in later RUN lines."""
    command, test_file = json.loads(os.environ["HLO_LIT_SECTIONS"])
    for verdict in _sections.check(command, sys.argv[1:], test_file):
        log(section=verdict.section, passed=not verdict.status)
        if verdict.status and not verdict.section:
            sys.exit(1)


def _whole_pipeline_of(arguments: list[str]) -> str | None:
    try:
        line = _command_line.parse(arguments)
        platform = _platforms.of(line.setup("gpu", os.environ))
    except Error:
        return None
    whole = not any(map(_NOT_THE_WHOLE_PIPELINE.fullmatch, line.values))
    # Input from a pipe could be read only once.
    return platform.name if whole and platform.start and line.inputs not in ([], ["-"]) else None


def _changed_by(arguments: list[str]) -> list[str]:
    line = _command_line.parse(arguments)
    backend = line.expectations or (line.get("stage") or "hlo") not in ("hlo", "html")
    left_out = re.compile(r"o|stage|expect|json|xla_dump_.*")
    kept = [
        each
        for each in arguments
        if each[:1] != "-" or not left_out.fullmatch(_flags.name_of(each))
    ]
    stage = "--stage=hlo-backend" if backend else "--stage=hlo"
    command = [*_tools.python("hlo_opt", "run"), "--print-changed", stage, *kept]
    output = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    return sorted(set(re.findall(r"(?m)^(\S+)@\d+ ", output)))


def trial() -> dict[str, Any]:
    return dict(json.loads(os.environ["HLO_LIT_TRIAL"]))


def log(**event: object) -> None:
    with open(trial()["log"], "a", encoding="utf-8") as file:
        print(json.dumps(event), file=file)
