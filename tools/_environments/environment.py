"""Runs a function of ours in another Python, which has another release of the wheels."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

from hlo_lit._base.entry import Entry
from hlo_lit._base.errors import Error, SetupError

T = TypeVar("T")


class Environment(NamedTuple):
    python: str
    variables: dict[str, str]  # Those that let it import this hlo-lit.

    def call(self, job: Callable[[], T], show_stderr: bool = False) -> T:
        """The job and its result travel as pickles, and so does an Error that it raises."""
        done = subprocess.run(
            Entry.of(serve).command(self.python),
            input=pickle.dumps(job),
            stdout=subprocess.PIPE,
            stderr=None if show_stderr else subprocess.PIPE,
            env={**os.environ, **self.variables},
        )
        if done.returncode:
            last = os.fsdecode(done.stderr or b"see above").strip().rpartition("\n")[2]
            raise SetupError(f"{self.python} ended with status {done.returncode}: {last}")
        result = pickle.loads(done.stdout)
        if isinstance(result, Error):
            raise result
        return cast(T, result)


def serve() -> None:
    # What the job prints, as a lit.cfg.py may, must stay out of the answer.
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        try:
            result = pickle.load(sys.stdin.buffer)()
        except Error as error:
            result = error
        except KeyboardInterrupt:
            sys.exit(130)  # Ctrl-C has reached the caller too.
        pickle.dump(result, answer)
