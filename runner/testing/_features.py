"""The features that REQUIRES, UNSUPPORTED, XFAIL and %if can name."""

import operator
import re
from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

_COMPARISONS = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ge": operator.ge,
    "gt": operator.gt,
}
_RANGE = re.compile(r"\b(jaxlib|cuda-plugin)-(lt|le|eq|ge|gt)-(\d+(?:\.\d+)*)(?![-+=.\w])")


def fixed(versions: dict[str, str], llvm_filecheck: bool) -> set[str]:
    features = {"cpu"}
    if "cuda-plugin" in versions:
        features |= {"cuda", "gpu"}
    if llvm_filecheck:
        features.add("llvm-filecheck")
    return features


def version_ranges(text: str, versions: dict[str, str]) -> set[str]:
    """Those features like jaxlib-ge-0.11.1 in a test's text that hold.

    They are worked out per test because a test may name a release that we have never heard of.
    A version is compared only as far as the feature spells it: 0.11.2 is eq 0.11, and not gt it.
    """
    holding = set()
    for found in _RANGE.finditer(text):
        component, comparison, bound = found.groups()
        if component in versions:
            wanted = Version(bound).release
            have = (*_release(versions[component]), *[0] * len(wanted))[: len(wanted)]
            if _COMPARISONS[comparison](have, wanted):
                holding.add(found[0])
    return holding


def misspelled(features: Iterable[str]) -> list[str]:
    """Near misses of ours. To lit they are just false, and would skip a test for ever."""
    ours = re.compile(r"(?i)jaxlib|cuda-plugin|(cpu|cuda|gpu)$")
    exact = {"cpu", "cuda", "gpu"}
    return [
        each
        for each in features
        if ours.match(each) and each not in exact and not _RANGE.fullmatch(each)
    ]


def _release(version: str) -> tuple[int, ...]:
    try:
        return Version(version).release
    except InvalidVersion:
        # A build without metadata is most likely one from source, and newer than any release.
        return (10**6,)
