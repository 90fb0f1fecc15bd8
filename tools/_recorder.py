"""Stands in for hlo-opt or hlo-lit in a test or a script: adds flags, and logs how the call went.

It runs as a plain script, which imports little, since a search starts it very often.
"""

import json
import os
import signal
import subprocess
import sys


def main() -> None:
    plan, arguments = json.loads(sys.argv[1]), sys.argv[2:]
    flags, compiled = plan["flags"], arguments
    if plan["name"] == "hlo-lit":
        if arguments[:1] != ["run"]:
            os.execv(plan["command"][0], [*plan["command"], *arguments])
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        modules = [each for each in arguments[1:cut] if os.path.isfile(each)]
        compiled = [*modules[:1], "--platform=cpu", "--stage=executable", *arguments[cut + 1 :]]
        flags = flags if cut < len(arguments) else ["--", *flags]
    done = subprocess.run([*plan["command"], *arguments, *flags], stderr=subprocess.PIPE)
    with open(plan["log"], "a", encoding="utf-8") as log:
        log.write(json.dumps([compiled, done.returncode, os.fsdecode(done.stderr)]) + "\n")
    sys.stderr.buffer.write(done.stderr)
    sys.stderr.flush()
    if done.returncode < 0:
        # Any signal tells `not --crash` the same, and this one leaves no core file.
        signal.raise_signal(signal.SIGKILL)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
