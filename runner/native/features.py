"""What a library can do for a user, and what it has lost with a symbol or in its self-test."""

import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .._base import known_releases
from .._base.errors import Unavailable
from .._base.installation import Build, install_command
from . import symbol_table
from .symbols import SYMBOLS, Symbol

EVERY_COMPILE = "hlo"


class Feature(NamedTuple):
    title: str
    builds_on: str = ""  # Other features, written as a symbol's are. All build on EVERY_COMPILE.
    compilers: str = "cpu cuda rocm"


FEATURES = {
    EVERY_COMPILE: Feature("every compile"),
    # Its probe comes early: the bytes tell how many modules the process has seen.
    "executable": Feature("--stage=executable"),
    "hlo-backend": Feature("--stage=hlo-backend"),
    "buffer-assignment": Feature("--stage=buffer-assignment", "hlo-backend"),
    "mlir": Feature("--stage=mlir"),
    "triton": Feature("--stage=ttir and ttgir", "", "cuda rocm"),
    "llvm": Feature("--stage=llvm"),
    "asm": Feature("--stage=asm", "", "cpu rocm"),
    "ptx": Feature("--stage=ptx and sass", "", "cuda"),
    "thunks": Feature("--stage=thunks", "cpu:executable"),
    "html": Feature("--stage=html"),
    "stats": Feature("--stage=stats, --expect, hlo-lit diff and explore", "hlo-backend"),
    "flops": Feature("the figures flops, bytes_accessed and estimated_ns", "stats"),
    "kernels": Feature("the figures of kernels", "stats executable"),
    "spills": Feature("the figure spill_bytes", "kernels", "cuda"),
    "lifetimes": Feature("buffer lifetimes in hlo-lit explore", "stats"),
    "trace": Feature("--stop-after, --start-from, --print-after and --print-changed"),
    "passes": Feature("--passes, --list-passes and --print-pipeline", "trace devices"),
    "scheduling": Feature("schedulers and scheduled modules in --passes", "passes"),
    "tool-passes": Feature("the passes in --passes that no pipeline lends", "passes"),
    "cpu-passes": Feature("the CPU's passes beside a GPU's in --passes", "passes", "cuda rocm"),
    "test-passes": Feature("the passes test-only-foo2bar and test-only-bar2hello", "passes"),
    "print-options": Feature("--print-options", "passes"),
    "protos": Feature("protos as input, and --emit-proto"),
    "devices": Feature("modules for several devices, and --entry_computation_layout"),
    "stablehlo": Feature("StableHLO as input", "protos devices"),
    "custom-calls": Feature("modules with custom calls"),
    "custom-partitioning": Feature("JAX's custom_partitioning", "devices"),
    "mosaic": Feature("Mosaic GPU kernels", "", "cuda"),
    "saved-hlo": Feature("the HLO of a saved executable", "executable protos devices"),
    "saved-buffers": Feature("the buffers of a saved executable", "saved-hlo passes"),
    "run": Feature("hlo-lit run", "stats protos devices", "cpu"),
    "run-devices": Feature("hlo-lit run on several devices", "run", "cpu"),
    "hunt": Feature("hlo-lit hunt", "stablehlo", "cpu"),
    "dumps": Feature("the --xla_dump_* flags"),
    "list-flags": Feature("--list-flags"),
    "vmodule": Feature("--vmodule"),
    "vlog": Feature("--v"),
}


def of(compiler: str) -> list[str]:
    return [name for name, each in FEATURES.items() if compiler in each.compilers.split()]


@functools.cache
def foundations(feature: str, compiler: str) -> frozenset[str]:
    """The feature, and all that it builds on."""
    below = (foundations(each, compiler) for each in _words(FEATURES[feature].builds_on, compiler))
    return frozenset({feature, EVERY_COMPILE}.union(*below))


def needing(symbol: Symbol, compiler: str) -> list[str]:
    """Every feature that is lost with the symbol."""
    direct = set(_words(symbol.features, compiler))
    return [each for each in of(compiler) if direct & foundations(each, compiler)] if direct else []


def is_recorded(symbol: Symbol, compiler: str, version: str) -> bool:
    """Whether this release should have the symbol. One that is newer than we know should."""
    for span in _words(symbol.releases, compiler):
        first, _, last = span.partition("..")
        # A nightly comes before its release, and so perhaps before the symbol.
        is_too_early = ".dev" in version and known_releases.is_within(version, first, first or "0")
        return (
            span != "none" and not is_too_early and known_releases.is_within(version, first, last)
        )
    return True


def is_needed(symbol: Symbol, compiler: str, version: str) -> bool:
    return not symbol.optional or is_recorded(symbol, compiler, version)


def inventory(build: Build) -> "Inventory":
    return _inventory(build, build.digest)


@functools.cache
def _inventory(build: Build, _digest: str) -> "Inventory":
    return Inventory(build, symbol_table.table(build.library))


class Inventory:
    """What one library has, beside what the records say of its release. Nothing is loaded."""

    def __init__(self, build: Build, found: Collection[str]) -> None:
        self._build, self._found = build, found

    def has(self, name: str) -> bool:
        """False only if this release is known to lack the symbol. A loss must not pass for age."""
        if name not in self._found and self.should_have(name):
            raise self.refusal_for(name)
        return name in self._found

    def found(self, name: str) -> bool:
        return name in self._found

    def should_have(self, name: str) -> bool:
        build = self._build
        return name in self._found or is_recorded(SYMBOLS[name], build.compiler, build.version)

    @functools.cached_property
    def missing(self) -> dict[str, list[str]]:
        """The features that each absent symbol takes with it."""
        compiler, version = self._build.compiler, self._build.version
        absent = (each for name, each in SYMBOLS.items() if name not in self._found)
        needed = (each for each in absent if is_needed(each, compiler, version))
        return {each.name: lost for each in needed if (lost := needing(each, compiler))}

    def cause_of_loss(self, feature: str) -> str | None:
        """None if the feature works."""
        if feature not in FEATURES:
            return None  # A platform's own stage, which needs no symbols of its own.
        if names := [name for name, lost in self.missing.items() if feature in lost]:
            return _lacks(names)
        below = foundations(feature, self._build.compiler)
        return next((fault for name, fault in self._build.faults if name in below), None)

    def lost(self) -> list[str]:
        return [each for each in of(self._build.compiler) if self.cause_of_loss(each)]

    def refusal(self, feature: str) -> Unavailable | None:
        cause = self.cause_of_loss(feature)
        return self._refusal(feature, cause) if cause else None

    def refusal_for(self, name: str) -> Unavailable:
        """For a symbol that is reached with no feature asked for."""
        features = needing(SYMBOLS[name], self._build.compiler) if name in SYMBOLS else []
        return self._refusal(features[0] if features else None, _lacks([name]))

    def advice(self, feature: str) -> str:
        build = self._build
        # This Python may have no release after its pin.
        newest = known_releases.pinned("jaxlib") or ""
        having = known_releases.with_feature(build.distribution, feature)
        whole = [each for each in having if known_releases.is_within(each, "", newest)]
        nearest = known_releases.nearest(build.distribution, build.version, whole)
        if nearest is None:
            return "No release is known to have it; upgrade hlo-lit"
        published = "the published " if nearest == build.version else ""
        return (
            f"The nearest release that has it is {published}{build.distribution} {nearest}; "
            f"run: {install_command(build, nearest)}"
        )

    def _refusal(self, feature: str | None, cause: str) -> Unavailable:
        what = f"{FEATURES[feature].title} (the feature '{feature}')" if feature else "this input"
        advice = self.advice(feature or EVERY_COMPILE)
        message = f"with {self._build}, {what} cannot work: {cause}. {advice}"
        return Unavailable.because(cause, message)


def _lacks(names: list[str]) -> str:
    return f"the library has no {' or '.join(names)} of a form that hlo-lit knows"


def _words(text: str, compiler: str) -> Iterator[str]:
    """Those words of a record that apply to this compiler."""
    for each in text.split():
        scope, _, word = each.rpartition(":")
        if scope in ("", compiler) or (scope == "gpu" and compiler != "cpu"):
            yield word
