"""Takes each module in a folder to --stage=stats for a B200, and prints a table of what that cost.

The folder is meant to be xla/tools/benchmarks/hlo in a checkout of XLA.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HLO_OPT = Path(sys.executable).with_name("hlo-opt")


def row(module: Path) -> str:
    command = [str(HLO_OPT), str(module), "--target=b200", "--stage=stats", "--json"]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            result = stderr.read().decode().partition("error: ")[2].partition("\n")[0]
        else:
            result = f"{json.load(stdout)['peak_bytes'] / 2**30:.1f} GiB"
    cost = f"{usage.ru_utime + usage.ru_stime:.0f} s | {usage.ru_maxrss / 2**20:.1f} GiB"
    return f"| `{module.stem}` | {cost} | {result.removeprefix(f'{module}: ')} |"


def main(folder: str) -> None:
    print("| Module | CPU time | Peak memory | Its `peak_bytes`, or the error |\n|---|---|---|---|")
    for module in sorted(Path(folder).glob("*.hlo"), key=lambda each: each.stat().st_size):
        print(row(module), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
