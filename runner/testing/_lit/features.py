"""The features that REQUIRES, UNSUPPORTED, XFAIL and %if can name."""

import difflib
import operator
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ... import _builds, _platforms, _selftest
from ..._base import host, installation, known_releases
from ..._base.errors import SetupError
from ...native.features import inventory
from .upstream import UpstreamTool

_COMPARISONS = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ge": operator.ge,
    "gt": operator.gt,
}
_COMPONENTS = "|".join(["jaxlib", *(f"{extra}-plugin" for extra in _platforms.EXTRAS)])
_RANGE = re.compile(rf"\b({_COMPONENTS})-(lt|le|eq|ge|gt)-(\d+(?:\.\d+)*)(?![-+=.\w])")
_TOOLS = {
    name: tool for each in _platforms.registered for name, tool in each.tools.items() if tool.wheel
}
# `gpu` is the platform that --platform=gpu means when no target is named.
_PLAIN = ("cpu", "gpu", *_platforms.EXTRAS, *_TOOLS)
_FIXED = (*_PLAIN, *host.MACHINES, "llvm-filecheck", "true", "false")
ADVICE = (
    f"write {', '.join((*_PLAIN, *host.MACHINES))}, row-NAME for a MATRIX row, "
    "or a range such as jaxlib-ge-0.11.1 or cuda-plugin-lt-0.12"
)


class Survey(NamedTuple):
    release: str | None
    versions: dict[str, str]  # Of jaxlib and of each plugin.
    present: set[str]
    missing: dict[str, str]  # Why each absent feature is absent.
    notes: list[str]  # For the header.
    # Taken for present until a test names them, as finding out may download a wheel.
    unexamined: set[str]

    def completed(self, features: Iterable[str]) -> "Survey":
        """One that is sure of these features. Raises SetupError as `survey` does."""
        named = {re.sub(r"^gpu$", "cuda", each).partition("-plugin-")[0] for each in features}
        if not (named := named & self.unexamined):
            return self
        return survey(self.release, named | (set(_PLAIN[2:]) - self.unexamined))


def survey(release: str | None = None, needed: Collection[str] = ()) -> Survey:
    """What the release has. Raises SetupError if HLO_LIT_REQUIRE names something that it lacks."""
    required, wheels = _required(), _builds.named(release)
    # Doing this now also fills the cache once, before the workers would race to.
    jaxlib = _selftest.require_sound(_platforms.CPU, release)
    found = Survey(release, {"jaxlib": jaxlib.version}, {host.MACHINE}, {}, _losses(jaxlib), set())
    if wheels.has_jaxlib:
        found.present.add("cpu")
    else:
        found.missing["cpu"] = f"{wheels.name} has no jaxlib"
        found.notes.append(f"{wheels.name} has no jaxlib, so only tests for a GPU can pass")
    for feature in _PLAIN[2:]:
        platform = _platforms.EXTRAS.get(feature)
        try:
            if not platform:
                _TOOLS[feature].find()
            elif wheels.is_fetched and feature not in needed:
                found.unexamined.add(feature)
            else:
                plugin = _selftest.require_sound(platform, release)
                platform.require_tools(plugin)
                found.versions[f"{feature}-plugin"] = plugin.version
                notes = [installation.mismatch(plugin), *_losses(plugin)]
                found.notes.extend(each for each in notes if each and each not in found.notes)
            found.present.update(["cuda", "gpu"] if feature == "cuda" else [feature])
        except SetupError as error:
            if feature in required:
                raise SetupError(f"HLO_LIT_REQUIRE names {feature}, but {error}") from None
            found.missing[feature] = str(error)
            # Most suites never need the others, and each skip gives the whole reason.
            why = error if platform is _platforms.named("gpu") else "see hlo-lit doctor"
            found.notes.append(f"tests that require {feature} are skipped: {why}")
    return found


def survey_of(binary: UpstreamTool) -> Survey:
    """XLA's own hlo-opt has no version, and so counts as newer than any release."""
    built = {each for each in ("cpu", *_platforms.EXTRAS) if each in binary.stages}
    missing = {each: f"{binary.path} has no {each}" for each in _PLAIN if each not in built}
    for feature in sorted(_required() - built):
        raise SetupError(f"HLO_LIT_REQUIRE names {feature}, but {binary.path} is built without it")
    versions = dict.fromkeys(["jaxlib", *(f"{each}-plugin" for each in built)], "unknown")
    present = {host.MACHINE, *built, *(["gpu"] if "cuda" in built else [])}
    return Survey(None, versions, present, missing, [], set())


def _required() -> set[str]:
    names = os.environ.get("HLO_LIT_REQUIRE", "").lower().replace(",", " ").split()
    return {each if each in _PLAIN[2:] else _platforms.named(each).name for each in names}


def _losses(build: installation.Build) -> list[str]:
    lost = "" if _selftest.is_known(build) else ", ".join(inventory(build).lost())
    return [f"{build} has lost {lost}, so tests of that fail; see hlo-lit doctor"] if lost else []


def reasons_to_skip(requirements: Iterable[str], missing: dict[str, str]) -> list[str]:
    """Why the features in these unmet REQUIRES are absent."""
    named = {re.sub("^gpu$", "cuda", each) for each in re.findall(r"\w+", " ".join(requirements))}
    return [why for feature, why in missing.items() if feature in named]


def version_ranges(text: str, versions: dict[str, str]) -> set[str]:
    """Those features like jaxlib-ge-0.11.1 in a test's text that hold.

    They are worked out per test because a test may name a release that we have never heard of.
    A version is compared only as far as the feature spells it: 0.11.2 is eq 0.11, and not gt it.
    """
    holding = set()
    for found in _RANGE.finditer(text):
        component, comparison, bound = found.groups()
        if component in versions:
            wanted = known_releases.numbers(bound)
            have = (*known_releases.numbers(versions[component]), *[0] * len(wanted))[: len(wanted)]
            if _COMPARISONS[comparison](have, wanted):
                holding.add(found[0])
    return holding


def undeclared(features: Iterable[str], test: Any) -> list[str]:
    """Those that are neither ours nor the suite's. To lit they are just false, for ever."""
    available = test.config.available_features
    others = (e for e in features if not (_RANGE.fullmatch(e) or e.startswith("row-")))
    strange = [each for each in others if each not in (*_FIXED, *available)]
    if not strange:
        return []
    # A suite may add a feature only on some machines, but its configuration then has the name.
    folders = (Path(test.suite.source_root), *Path(test.getSourcePath()).absolute().parents)
    configs = (each for folder in folders for each in folder.glob("lit.*cfg*") if each.is_file())
    text = "".join(each.read_text(errors="replace") for each in configs)
    words = set(re.findall(r"""['"]([-+=.\w]+)['"]""", text))
    return [each for each in strange if each not in words]


def is_near_miss(feature: str) -> bool:
    """Whether an undeclared feature was surely meant for one of ours."""
    machines = "x86(.64)?|amd64|arm(64)?"
    ours = rf"(?i){_COMPONENTS}|({machines})$|(jax|cuda|rocm|xla)\d*-[lge][teq]-\d"
    nearest = difflib.get_close_matches(feature.lower(), _FIXED, cutoff=0.75)
    return bool(re.match(ours, feature) or nearest)
