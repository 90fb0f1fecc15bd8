"""What a test's RUN lines would run, found without running them."""

import contextlib
import copy
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hlo_lit import _platforms as platforms

from .._invoke import plugins
from . import suites


def commands(test: Any, path: str) -> Iterator[list[str]]:
    """The words of each command in the RUN lines."""
    from hlo_lit.testing._lit import run_lines

    test = copy.copy(test)
    test.getSourcePath = lambda: os.path.abspath(path)
    test.config.test_format.prepare(test)
    return run_lines.commands(test, path)


def gpus_of(test: Any, path: str) -> frozenset[str]:
    """The GPU platforms that a test or row compiles for, and those that it also requires."""
    found: set[str] = set()
    # A test that lit cannot read says so when it runs.
    with contextlib.suppress(OSError, ValueError):
        for words in commands(test, path):
            if "hlo-opt" in words:
                settings = dict(each.partition("=")[::2] for each in words)
                found |= plugins.of_command(words, test.config.environment | settings)
            else:
                found |= plugins.of_script(" ".join(words))
        # A single pass may be a GPU compiler's, with no platform to show it.
        row = [f"row-{name}"] if (name := suites.row_name(test)) else []
        features = _fewest_features(path, [*found, *row])
        required = {each.partition("-plugin-")[0] for each in features}
        found |= {platforms.named("gpu").feature} if "gpu" in required else set()
        found |= required & platforms.EXTRAS.keys()
    return frozenset(found)


def _fewest_features(path: str, given: list[str]) -> Sequence[str]:
    """What a test's REQUIRES lines ask for beyond the given features, which name its row."""
    import lit.TestRunner
    from lit.BooleanExpression import BooleanExpression

    demands = lit.TestRunner._parseKeywords(path)["REQUIRES:"] or []
    named = sorted(set(re.findall(r"[-+=.\w]+", " ".join(demands))))
    named = [each for each in named if not each.startswith("row-")]
    for count in range(len(named) + 1):
        for chosen in itertools.combinations(named, count):
            if all(BooleanExpression.evaluate(each, {*given, *chosen}) for each in demands):
                return chosen
    return ()
