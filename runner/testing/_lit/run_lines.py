"""What a test's RUN lines would run, found without running them."""

import os
import re
from collections.abc import Iterator
from typing import Any

import lit.ShUtil
import lit.TestRunner


def commands(test: Any, path: str) -> Iterator[list[str]]:
    """The words of each command of a prepared test, by lit's own substitution and shell parser."""
    script = lit.TestRunner._parseKeywords(path)["RUN:"]
    substitutions = lit.TestRunner.getDefaultSubstitutions(test, *lit.TestRunner.getTempPaths(test))
    # A path with spaces stays one word, whether or not the line quotes it.
    folder = os.path.dirname(os.path.abspath(path))
    masks = {"\ue000": path, "\ue001": folder}
    mask_of = {"%s": "\ue000", "%S": "\ue001", "%p": "\ue001"}
    substitutions = [(key, mask_of.get(key, value)) for key, value in substitutions]
    features = dict.fromkeys(test.config.available_features, True)
    limit = test.config.recursiveExpansionLimit
    for line in lit.TestRunner.applySubstitutions(script, substitutions, features, limit):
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
