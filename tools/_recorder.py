"""Stands in for hlo-opt and hlo-lit in a test or a script: adds flags, and logs how calls went.

HLO_LIT_RECORDING holds the flags and the log's path, as JSON.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from hlo_lit import hlo_opt as _hlo_opt
from hlo_lit import tools


def hlo_opt() -> NoReturn:
    _record(_hlo_opt.run, sys.argv[1:])


def hlo_lit() -> NoReturn:
    if sys.argv[1:2] != ["run"]:
        tools.run()
    sys.argv += ["--"] * ("--" not in sys.argv)
    cut = sys.argv.index("--")
    modules = list(filter(os.path.isfile, sys.argv[2:cut]))
    _record(tools.run, [*modules[:1], "--platform=cpu", "--stage=executable", *sys.argv[cut + 1 :]])


def _record(command: Callable[[], NoReturn], compile_arguments: list[str]) -> NoReturn:
    flags, log = json.loads(os.environ["HLO_LIT_RECORDING"])
    read_end, write_end = os.pipe()
    # The command ends in a signal if XLA crashes, so another process must take note.
    if not (child := os.fork()):
        os.dup2(write_end, 2)
        sys.argv += flags
        command()
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        said = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(log, "a", encoding="utf-8") as file:
        file.write(json.dumps([compile_arguments, status, os.fsdecode(said)]) + "\n")
    sys.stderr.buffer.write(said)
    sys.stderr.flush()
    if status < 0:
        # Any signal tells `not --crash` the same, and this one leaves no core file.
        signal.raise_signal(signal.SIGKILL)
    sys.exit(status)
