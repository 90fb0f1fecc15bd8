"""Runs a function of ours in a new Python, which imports the JAX of a release."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit._base import installation
from hlo_lit._base.entry import Entry
from hlo_lit._base.errors import Error, SetupError
from hlo_lit._builds.published import PublishedRelease

T = TypeVar("T")


def call(job: Callable[[], T], release: str, gpus: Sequence[str] = ()) -> T:
    """The job and its result travel as pickles, and so does an Error that it raises."""
    python, variables = _python_for(release, gpus)
    done = subprocess.run(
        Entry.of(serve).command(python),
        input=pickle.dumps(job),
        capture_output=True,
        env={**os.environ, _builds.VARIABLE: release, "HLO_LIT_REQUIRE": "", **variables},
    )
    if done.returncode:
        last = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise SetupError(f"{python} ended with status {done.returncode}: {last}")
    result = pickle.loads(done.stdout)
    if isinstance(result, Error):
        raise result
    return cast(T, result)


def _python_for(release: str, gpus: Sequence[str]) -> tuple[str, dict[str, str]]:
    """A build that comes with no JAX compiles what the installed one lowers."""
    wheels = _builds.named(release)
    if not isinstance(wheels, PublishedRelease) or installation.version_of("jax") == release:
        return sys.executable, {}
    if not (jax := wheels.jax_site()):
        return sys.executable, {}
    jaxlib = wheels.jaxlib()
    plugins = (platforms.EXTRAS[each].build(release).library.parents[2] for each in gpus)
    ours = [*map(os.path.abspath, sys.path)]
    sites = [each for each in map(str, (jaxlib.library.parents[1], *plugins)) if each not in ours]
    path = filter(None, [jax, *sites, os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(path)}
    if jaxlib.python:
        # What that Python lacks is imported from the user's.
        packages = (each for each in sys.path if each.endswith("-packages"))
        variables["HLO_LIT_USER_SITES"] = os.pathsep.join(packages)
    return jaxlib.python or sys.executable, variables


def serve() -> None:
    # What the job prints must stay out of the answer.
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        try:
            result = pickle.load(sys.stdin.buffer)()
        except Error as error:
            result = error
        except KeyboardInterrupt:
            sys.exit(130)  # Ctrl-C has reached the caller too.
        pickle.dump(result, answer)
