"""Prints a module with other HloPrintOptions than the dump flags can give."""

from collections.abc import Callable, Mapping

from ..abi.detour import before, intercept
from .flags import DebugOptions
from .members import BOOL, INT64, Member, Value
from .module import HloModule

_INTERVAL = "print_operand_index_annotation_interval"
_TRIAL = b'ENTRY e { p = f32[2] parameter(0) ROOT n = f32[2] negate(p), backend_config="c" }'

# How the trial's root is printed when this switch alone is turned over.
_SWITCHES = {
    "include_layout_in_shapes": b'ROOT %n = f32[2] negate(%p), backend_config="c"\n',
    "print_backend_config": b"ROOT %n = f32[2]{0} negate(%p)\n",
    "print_operand_shape": b'ROOT %n = f32[2]{0} negate(f32[2]{0} %p), backend_config="c"\n',
    "print_percent": b'ROOT n = f32[2]{0} negate(p), backend_config="c"\n',
    "print_result_shape": b'ROOT %n = negate(%p), backend_config="c"\n',
}
TYPES = {**dict.fromkeys(_SWITCHES, BOOL), _INTERVAL: INT64}

# hlo_print_options.h: the interval, three ints, and then some thirty switches.
_NEAR_THE_START = range(20, 44)


def to_text(module: HloModule, flags: DebugOptions, values: Mapping[str, Value]) -> bytes:
    module.library.require("print-options")
    trial = HloModule.parse(module.library, flags, _TRIAL)
    trial.set_flags(flags, "--xla_dump_hlo_as_long_text=true")
    offsets = {name: _offset_of(name, trial) for name in values}

    def change(options: int) -> None:
        for name, value in values.items():
            Member(options + offsets[name], TYPES[name]).set(value)

    return _printed(module, change)


def _offset_of(name: str, trial: HloModule) -> int:
    if name == _INTERVAL:
        first: list[Value] = []
        _printed(trial, lambda options: first.append(Member(options, INT64).get()))
        if first == [5]:
            return 0
    else:
        for offset in _NEAR_THE_START:
            if _SWITCHES[name] in _printed_with_turned(trial, offset):
                return offset
    raise trial.library.unknown(f"the place of {name} in HloPrintOptions")


def _printed_with_turned(module: HloModule, offset: int) -> bytes:
    def turn(options: int) -> None:
        switch = Member(options + offset, BOOL)
        switch.set(not switch.get())

    return _printed(module, turn)


def _printed(module: HloModule, change: Callable[[int], None]) -> bytes:
    """The options are a local variable of HloModule::ToString, made afresh for each call."""
    handler = before(lambda _module, _printer, options, *_: change(options))
    with intercept(module.library, "HloModule::Print", handler):
        return module.to_text()
