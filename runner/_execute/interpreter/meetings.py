"""Takes every device forward until it waits in a collective, and lets the groups meet there."""

from collections.abc import Generator
from typing import NamedTuple

from ..._hlo.model import Instruction
from .. import numpy_arrays
from ..devices import ModuleOnDevices
from ..numpy_arrays import Arrays, Value
from . import collectives
from .errors import Lacking


class Wait(NamedTuple):
    collective: Instruction
    operands: list[Value]


Walk = Generator[Wait, Value, Value]


def in_step(task: ModuleOnDevices, walks: dict[int, Walk]) -> dict[int, Arrays]:
    """The result of each device's walk."""
    results, waiting = {}, dict[int, Wait]()
    answers: dict[int, Value] = dict.fromkeys(walks)
    while answers:
        for device, answer in answers.items():
            try:
                waiting[device] = walks[device].send(answer)
            except StopIteration as end:
                results[device] = numpy_arrays.flat(end.value)
        answers = _meet(task, waiting)
    for device, (collective, _) in waiting.items():
        raise Lacking(f"device {device} waits for ever in {collective.name}")
    return results


def _meet(task: ModuleOnDevices, waiting: dict[int, Wait]) -> dict[int, Value]:
    """Takes out each group whose devices have all come to the same collective."""
    answers: dict[int, Value] = {}
    for collective in {each.name: each for each, _ in waiting.values()}.values():
        for group in collectives.groups(collective, task.devices):
            if all(at in waiting and waiting[at].collective is collective for at in group):
                operands = [waiting.pop(at).operands for at in group]
                values = collectives.perform(task.module, collective, operands)
                answers.update(zip(group, values, strict=True))
    return answers
