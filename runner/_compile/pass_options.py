"""The options that pipeline text gives a pass, as in cse{is_layout_sensitive=true}."""

import re
import struct
from collections.abc import Mapping

from .._base.errors import UsageError, did_you_mean
from .._hlo import scan
from ..native.xla import members
from ..native.xla.members import BOOL, DOUBLE, FLOAT, NAME, Member, Value
from ..native.xla.module import HloModule
from ..native.xla.stub_compile import LivePass
from .option_trials import SLICED_CALL, TRIALS, OptionTrial
from .session import Session

Values = dict[str, Value]

_SIMPLIFIERS = ("algsimp", "gpu-algebraic-simplifier")
_REMATERIALIZATION = "rematerialization"
_SLICE_FUSION, _HERO = "dynamic-slice-fusion-rewriter-v2", "custom_call_target"
_DEFAULTS = "defaults"  # Start from XLA's default options, and not from the pipeline's.
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_XLAS_BOUNDS = {
    "reduce_window_size": (1, 2**63 - 1),  # XLA aborts at a stride of 0.
    "block_size_limit": (0, 2**30 - 1),  # It doubles an int until that is over the limit.
}


def parse(session: Session, name: str, options: Mapping[str, str]) -> Values:
    return typed(session, name, options, _types(session, name)) if options else {}


def typed(
    session: Session, owner: str, options: Mapping[str, str], types: Mapping[str, str]
) -> Values:
    for key in options:
        if key not in types:
            raise UsageError(
                f"with {session.build}, {owner} has no option {key} that hlo-lit can set"
                f"{did_you_mean(key, types)}; "
                + (f"it has {', '.join(sorted(types))}" if types else "drop the braces")
            )
    return {key: _value(owner, key, text, types[key]) for key, text in options.items()}


def apply(session: Session, leaf: LivePass, values: Values) -> None:
    if not values:
        return
    if leaf.name in _SIMPLIFIERS:
        others = {key: value for key, value in values.items() if key != _DEFAULTS}
        members.set_simplifier(session.library, leaf, others, bool(values.get(_DEFAULTS)))
        return
    if leaf.name == _SLICE_FUSION:
        _choose_hero(session, leaf, str(values[_HERO]))
        return
    if leaf.name == _REMATERIALIZATION:
        found = members.of_rematerialization(session.library, leaf)
    else:
        found = _tried(session, leaf, TRIALS[leaf.name], values)
    for key, value in values.items():
        found[key].set(value)


def _types(session: Session, name: str) -> Mapping[str, str]:
    if name in _SIMPLIFIERS:
        return {_DEFAULTS: BOOL, **members.simplifier_types(session.library)}
    if name == _REMATERIALIZATION:
        return members.REMATERIALIZATION
    if name == _SLICE_FUSION:
        return {_HERO: NAME}
    return TRIALS[name].types() if name in TRIALS else {}


def _value(owner: str, key: str, text: str, type_: str) -> Value:
    """Every number among the options is a size, a count or a ratio."""
    written = f"{key}={text} for {owner}"
    if type_ == NAME:
        return text
    if type_ == BOOL:
        if text.lower() not in _BOOLEANS:
            raise UsageError(f"{written}: the value must be true or false")
        return _BOOLEANS[text.lower()]
    if type_ in (FLOAT, DOUBLE):
        if not re.fullmatch(r"\d+\.?\d*(e[+-]?\d+)?", text) or float(text) > 1e38:
            raise UsageError(f"{written}: the value must be a number from 0 to 1e38, such as 1.5")
        return float(text)
    least, most = _XLAS_BOUNDS.get(key, (0, 2 ** (8 * struct.calcsize(type_) - 1) - 1))
    if not (re.fullmatch(r"\d{1,19}", text) and least <= int(text) <= most):
        raise UsageError(f"{written}: the value must be a whole number from {least} to {most}")
    return int(text)


def _tried(
    session: Session, leaf: LivePass, trial: OptionTrial, values: Values
) -> dict[str, Member]:
    """The pass's members, once each that is to be set has been seen to stop a rewrite."""
    found = members.after_vtable(leaf, trial.types())
    saved = {key: each.get() for key, each in found.items()}

    def rewrites(stopped_by: str | None) -> bool:
        for key, (allowing, stopping) in trial.members.items():
            found[key].set(stopping if key == stopped_by else allowing)
        return leaf.run(HloModule.parse(session.library, session.options, trial.module))

    plausible = all(each.is_plausible() for each in found.values())
    if not (plausible and rewrites(None) and not any(map(rewrites, values))):
        raise session.library.unknown(f"the layout of {leaf.name}'s options")
    for key, value in saved.items():
        found[key].set(value)
    return found


def _choose_hero(session: Session, leaf: LivePass, target: str) -> None:
    """Fuse slices into the custom calls of this target, and not into cuBLAS's and the FFI's."""

    def accept(chosen: str) -> None:
        def predicate(printed: bytes) -> bool:
            return any(each.target == chosen.encode() for each in scan.custom_calls(printed))

        members.set_slice_fusion_predicate(session.library, leaf, predicate)

    for tried, fuses in (("hero", True), ("other", False)):
        accept(tried)
        if leaf.run(HloModule.parse(session.library, session.options, SLICED_CALL)) != fuses:
            raise session.library.unknown(f"the layout of {leaf.name}'s options")
    accept(target)
