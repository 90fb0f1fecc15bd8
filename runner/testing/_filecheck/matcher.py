"""The filecheck package's matcher, with LLVM's rules for -NEXT, -NOT and -DAG, not its own."""

import re

from filecheck.compiler import compile_uops
from filecheck.error import CheckError
from filecheck.finput import InputRange
from filecheck.matcher import Matcher
from filecheck.ops import CheckOp

_TWO_LINES = re.compile(r".*\n?.*")


class StrictMatcher(Matcher):
    _previous_end = 0
    _match_start: int | None = None  # Of the present check, if it is a plain one.
    _taken: list[tuple[int, int]]  # By the -DAG checks of the present group.

    def _pre_check(self, op: CheckOp) -> None:
        if self.file.is_discontigous() and op.name != "DAG":
            self.file.advance_to_last_hole()  # type: ignore[no-untyped-call]
        self._previous_end, self._match_start = self.file.range.start, None
        super()._pre_check(op)

    def match_eventually(self, op: CheckOp) -> None:
        if self._match_start is None and self.ctx.negative_matches_stack:
            pattern, _ = compile_uops(op, self.ctx.live_variables, self.opts)
            found = self.file.find(pattern, op.name == "SAME")
            self._match_start = found.start() if found else None
        super().match_eventually(op)

    def check_not(self, op: CheckOp, search_range: InputRange) -> None:
        """Its range ends where the next match starts."""
        end = search_range.end if self._match_start is None else self._match_start
        super().check_not(op, InputRange(search_range.start, end))

    def match_immediately(self, op: CheckOp) -> None:
        """The first match after the previous one counts, and it must be on the next line."""
        pattern, captures = compile_uops(op, self.ctx.live_variables, self.opts)
        bare = re.compile(pattern.pattern.removeprefix(r"\n?[^\n]*"), pattern.flags)
        start = self._previous_end
        # A copy, since to LLVM "^" also matches where the search starts.
        text = next(_TWO_LINES.finditer(self.file.content, start, self.file.range.end))[0]
        found = bare.search(text)
        if not found or "\n" not in text[: found.start()]:
            raise CheckError(f'The first match of "{op.arg}" is not on the next line.', op)
        self.file.move_to(start + found.end())
        self.capture_results(found, captures, op)

    def check_dag(self, op: CheckOp) -> None:
        """A match is made in the whole text, and passed over if it overlaps another."""
        if not self.file.is_discontigous():
            self.file.start_discontigous_region()  # type: ignore[no-untyped-call]
            self._taken = []
        pattern, captures = compile_uops(op, self.ctx.live_variables, self.opts)
        position = self.file.range.start
        while found := pattern.search(self.file.content, position, self.file.range.end):
            ends = [
                end for start, end in self._taken if start < found.end() and found.start() < end
            ]
            if not ends:
                self._taken.append(found.span())
                self.file.range.add_hole(InputRange(*found.span()))  # type: ignore[attr-defined]
                self.capture_results(found, captures, op)
                return
            position = min(ends)
        raise CheckError(f"{op.check_name}: Can't find match ('{op.arg}')", op)
