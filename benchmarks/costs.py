"""What a command costs, and a row of the benchmark's table."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
CPU_JAX = {"JAX_PLATFORMS": "cpu"}


class Cost(NamedTuple):
    wall: float
    cpu: float  # Of the whole tree of processes.
    peak: float  # Of its largest process, in MiB.


class Row(NamedTuple):
    work: str
    ours: float
    baseline: float
    unit: str
    target: float

    def __str__(self) -> str:
        ratio = self.ours / self.baseline
        figures = f"{self.ours:.3g} {self.unit} | {self.baseline:.3g} {self.unit} | {ratio:.2f}"
        verdict = "met" if ratio <= self.target else "missed"
        return f"| {self.work} | {figures} | {self.target:g} | {verdict} |"


def cost(
    command: list[str | Path],
    variables: dict[str, str] | None = None,
    output: str = os.devnull,
    status: int = 0,
) -> Cost:
    with open(output, "wb") as stdout, tempfile.TemporaryFile() as stderr:
        began = time.perf_counter()
        environment = {**os.environ, **(variables or {})}
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        if os.waitstatus_to_exitcode(process.returncode) != status:
            stderr.seek(0)
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{stderr.read().decode()}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
