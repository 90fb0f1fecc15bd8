"""FileCheck and hlo-opt as `refresh` runs them: they log what they see, and hold nothing to it."""

import json
import os
import sys
from typing import NoReturn

from hlo_lit.testing import _sections

from .._stand_ins import log, trial


def filecheck() -> NoReturn:
    command, test_file = json.loads(os.environ["HLO_LIT_SECTIONS"])
    if test_file not in sys.argv[1:]:
        # Checks in another file are not ours to write.
        os.execv(command[0], [*command, *sys.argv[1:]])
    arguments, data = _sections.input_of(sys.argv[1:])
    log(arguments=arguments, input=data.decode(errors="surrogateescape"))
    sys.exit(0)


def hlo_opt() -> NoReturn:
    from hlo_lit.hlo_opt import run

    generated = [f"--expect={each}" for each in trial()["limits"]]
    kept = [each for each in sys.argv[1:] if each not in generated]
    if "--stage=stats" not in kept or kept == sys.argv[1:]:
        run()
    result = f"{trial()['log']}.figures"
    sys.argv[1:] = [*kept, "--json", f"--o={result}"]
    try:
        run()
    except SystemExit as end:
        if not end.code:
            with open(result, "rb") as file:
                log(figures=list(map(json.loads, file)))
        raise
