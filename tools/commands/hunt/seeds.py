"""The user's files: modules to mutate, and tests that mark known faults."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from hlo_lit._base.errors import Error, UsageError
from hlo_lit._hlo import hlo_text, signature
from hlo_lit._hlo.model import ELIDED, Instruction, Module
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import inputs
from hlo_lit.testing._model import LitFile

from ..._cli import parallel
from ..._cli.messages import warn
from ..._harness import suites
from ..._invoke import opt
from ..._predicates.on_tests import LitTest
from ..._reducer import names
from . import faults
from .faults import Fault

_MOST_INSTRUCTIONS = 1000
# What suits only one backend or one moment of a compile, or has rules that the verifier does not
# hold a mutant to. A failure would prove nothing.
_NOT_PORTABLE = {
    "fusion",
    "bitcast",
    "infeed",
    "outfeed",
    "send",
    "recv",
    "fft",
    "rng-bit-generator",
}


def files_in(paths: Sequence[Path]) -> list[Path]:
    for each in paths:
        if not each.exists():
            raise UsageError(f"there is no seed {each}; name a module, a test or a folder of them")
    found = (sorted(each.rglob("*.hlo")) if each.is_dir() else [each] for each in paths)
    return [file for each in found for file in each if file.is_file()]


def modules(paths: Sequence[Path], jobs: int) -> list[str]:
    """A folder gives those that suit. A file that was named must be a module."""
    files = files_in(paths)
    found = parallel.each("Reading seeds", files, lambda at: _modules_in(at, at in paths), jobs)
    return [module for each in found for module in each]


def _modules_in(path: Path, named: bool) -> list[str]:
    try:
        # The mutants of a known fault would only show it again.
        text = path.read_text(errors="replace")
        if not named and (faults.marked_in(text) or LitFile(text).keywords("XFAIL")):
            return []
        found = [str(each) for each in _read(path) if _is_portable(each)]
    except Error:
        if named:
            raise
        return []
    if named and not found:
        warn(
            f"{path} is not mutated, as it has over {_MOST_INSTRUCTIONS:,} instructions, custom "
            "calls or a backend's own forms; give a small module from before the compile"
        )
    return found


def _is_portable(module: Module) -> bool:
    header = module.attributes
    if header.get("is_scheduled") == "true" or "frontend_attributes" in header:
        return False
    stated = (leaf for each in signature.layouts(module) for _, leaf in each.leaves())
    return not any(e.memory_space for e in stated) and all(map(_can_mutate, module.instructions()))


def _can_mutate(each: Instruction) -> bool:
    shardings = each.sharding.parts if each.sharding else ()
    return not (
        each.opcode in _NOT_PORTABLE
        or each.opcode.startswith("ragged-")
        or each.opcode.endswith(("-start", "-done"))
        or (each.opcode == "custom-call" and each.target != "Sharding")
        or each.attributes.keys() & {"backend_config", "frontend_attributes"}
        or each.literal == ELIDED
        or any(part.is_manual or part.manual_axes or part.is_unreduced for part in shardings)
        # Its least value is subnormal as an f32, which the CPU flushes to zero.
        or any(leaf.element_type == "f8e8m0fnu" for _, leaf in each.shape.leaves())
    )


def _read(path: Path) -> Iterator[Module]:
    split = Settings({"split-input-file": path.suffix == ".hlo"})
    for section in inputs.read(str(path), [split], None, False).sections:
        done = opt.printed(section)
        if done.failure:
            raise UsageError(f"{path} is no seed: {done.failure}")
        module = hlo_text.parse(done.text)
        if sum(1 for _ in module.instructions()) <= _MOST_INSTRUCTIONS:
            names.make_unique(module)
            for each in module.instructions():
                each.shape = each.shape.without_layouts()
            yield names.anonymized(module)


def known_faults(paths: Sequence[Path], jobs: int) -> list[Fault]:
    """Those that a hunt has marked, and those that an XFAIL test shows on this release."""
    found = parallel.each("Reading known faults", files_in(paths), _faults_in, jobs)
    return [fault for each in found for fault in each]


def _faults_in(path: Path) -> list[Fault]:
    text = path.read_text(errors="replace")
    found = faults.marked_in(text)
    with contextlib.suppress(Error):
        if not found and path.suffix == ".hlo" and LitFile(text).keywords("XFAIL"):
            found = list(_faults_shown(path))
        if not all(each.opcodes for each in found):
            for module in itertools.islice(_read(path), 1):
                found = [each if each.opcodes else each.narrowed_to(module) for each in found]
    return [each for each in found if each.opcodes or each.has_message]


def _faults_shown(path: Path) -> Iterator[Fault]:
    rows = (LitTest(str(path), each).attempt() for each in suites.rows_of(str(path), None))
    for failure in (call.failure for each in rows for call in each.calls if call.failure):
        if failure.kind in ("crash", "error", "timeout"):
            yield faults.of_failure(failure)
        elif failure.kind == faults.WRONG_RESULT:
            yield Fault(faults.WRONG_RESULT)
