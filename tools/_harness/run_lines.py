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
    """The words of each command in the RUN lines, by lit's own substitution and shell parser."""
    import lit.ShUtil
    import lit.TestRunner as runner

    test = copy.copy(test)
    test.getSourcePath = lambda: os.path.abspath(path)
    test.config.test_format.prepare(test)
    script = runner._parseKeywords(path)["RUN:"]
    substitutions = runner.getDefaultSubstitutions(test, *runner.getTempPaths(test))
    # A path with spaces stays one word, whether or not the line quotes it.
    folder = os.path.dirname(os.path.abspath(path))
    masks = {"\ue000": path, "\ue001": folder}
    mask_of = {"%s": "\ue000", "%S": "\ue001", "%p": "\ue001"}
    substitutions = [(key, mask_of.get(key, value)) for key, value in substitutions]
    features = dict.fromkeys(test.config.available_features, True)
    limit = test.config.recursiveExpansionLimit
    for line in runner.applySubstitutions(script, substitutions, features, limit):
        text = re.sub(r"^\s*%dbg\([^)]*\)", "", line)
        pending = [lit.ShUtil.ShParser(text).parse()] if text.strip() else []
        while pending:
            part = pending.pop()
            if isinstance(part, lit.ShUtil.Seq):
                pending += part.rhs, part.lhs
                continue
            for command in part.commands:
                inputs = [target for kind, target in command.redirects if kind == ("<",)]
                words = (getattr(each, "pattern", each) for each in (*command.args, *inputs))
                yield [word.translate(str.maketrans(masks)) for word in words]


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
