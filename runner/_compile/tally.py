"""Adds up instructions under one request's scope and trip counts."""

import functools
from collections.abc import Callable

from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._request.request import Request
from . import membership, totals
from .labels import UNNAMED

_AmountsOf = Callable[[Instruction], totals.Amounts]


class Tally:
    def __init__(self, program: Module, request: Request, work: Callable[[], _AmountsOf]) -> None:
        """`work` makes the reader of an instruction's work, if that comes to be needed."""
        self._program, self._work, self._scope = program, work, None
        if request.scope:
            self._scope = membership.Membership(program, request.scope)
        self._trips = membership.trip_counts(program, request)

    def part(self, instruction: str, amount: Figure) -> Figure:
        """How much of an instruction's amount is the scope's. Its name is empty if unknown."""
        if not self._scope or amount == 0:
            return amount
        if not instruction:
            return amount * UNNAMED
        return amount * self._scope.of(self._program.named[instruction])

    def add_up(self, amounts_of: _AmountsOf) -> dict[str, totals.Total]:
        def parts_of(each: Instruction) -> totals.Amounts:
            return {key: self.part(each.name, amount) for key, amount in amounts_of(each).items()}

        return totals.add_up(self._program, parts_of if self._scope else amounts_of, self._trips)

    @functools.cached_property
    def work(self) -> dict[str, totals.Total]:
        return self.add_up(self._work())

    @functools.cached_property
    def counts(self) -> dict[str, Figure]:
        return totals.module_figures(self._program, lambda each: self.part(each.name, 1))
