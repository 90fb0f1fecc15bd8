"""Pipelines of passes: the public class, and the text that --passes takes."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

from .._base.errors import UsageError

FIXED_POINT: Literal["fixed-point"] = "fixed-point"

# A loop to a fixed point that is still changing the module after this many rounds is an error.
MAX_ROUNDS = 100
MAX_REPEAT = 10_000
MAX_DEPTH = 32

_NAME = r"[^\s,()*@?{}](?:[^\n,()*@?{}]*[^\s,()*@?{}])?"
_PASS = re.compile(rf"({_NAME})(?:@([1-9][0-9]{{0,5}}))?")
_TOKEN = re.compile(
    r"(?P<repeat>\*(?:<=)?[0-9]*)|(?P<mark>[(),\n])|(?P<options>\{[^{}]*\}?)|"
    rf"(?P<name>{_NAME}(?:@[^\s,()*{{}}]*)?)|(?P<other>\S)"
)
_OPTION = re.compile(r"([A-Za-z][\w-]*)(?:=([\w.+$-]+))?", re.ASCII)

Condition = Callable[[Any], bool]  # It is given a Compiler, whose module imports this one.


def split_reference(reference: str) -> tuple[str, int | None]:
    """The name and occurrence in "algsimp" or "algsimp@3"."""
    found = _PASS.fullmatch(reference)
    if not found:
        raise UsageError(f"'{reference}' is not a pass; write NAME, or NAME@N with N from 1")
    return found[1], int(found[2]) if found[2] else None


def split_options(step: str) -> tuple[str, dict[str, str]]:
    """The reference and options in "cse@2{key=value other}"."""
    reference, brace, rest = step.partition("{")
    if brace and not rest.endswith("}"):
        raise UsageError(f"the options of {reference} are not closed; end them with '}}'")
    return reference, read_options(reference, rest[:-1])


def read_options(owner: str, text: str) -> dict[str, str]:
    """As in MLIR, spaces separate the options, and a bare key is true."""
    options: dict[str, str] = {}
    for word in text.split():
        if not (found := _OPTION.fullmatch(word)):
            raise UsageError(
                f"'{word}' is not an option of {owner}; write KEY=VALUE, with a space "
                "and no comma between options"
            )
        if (key := found[1].replace("-", "_")) in options:
            raise UsageError(f"{owner} has the option {key} twice; keep one")
        options[key] = found[2] or "true"
    return options


def _checked(step: str) -> str:
    """The step on one line, so that equal steps have equal text."""
    reference, options = split_options(step)
    split_reference(reference)
    written = " ".join(f"{key}={value}" for key, value in options.items())
    return f"{reference}{{{written}}}" if options else reference


def usual_occurrence(name: str) -> int:
    """The run that a name without "@N" means, in every option."""
    # The first of these rewrites only FP8 matmuls, so it would seem to do nothing.
    return 2 if name == "cublas-gemm-rewriter" else 1


def label(name: str) -> str:
    """One of XLA's pipeline names, without the characters that pipeline text gives a meaning."""
    return re.sub(r"[\n,()*@?{}]", "-", name).strip()


class Pipeline:
    """Passes and nested pipelines, run in order.

    `repeat` is a number of rounds, or FIXED_POINT to go on until a round changes nothing. A
    fixed point that is not reached in 100 rounds is an error, unless `at_most` is given: then
    the loop just ends after that many, as XLA's own loops do.
    """

    def __init__(
        self,
        *steps: "str | Pipeline",
        name: str = "",
        repeat: int | Literal["fixed-point"] = 1,
        at_most: int | None = None,
    ) -> None:
        if name != label(name):
            raise UsageError(f"'{name}' cannot name a pipeline; leave out , ( ) {{ }} * @ and ?")
        if at_most is not None and repeat != FIXED_POINT:
            raise UsageError("at_most limits a loop to a fixed point; pass repeat=FIXED_POINT")
        for rounds in (1 if repeat == FIXED_POINT else repeat, 1 if at_most is None else at_most):
            if not (isinstance(rounds, int) and 1 <= rounds <= MAX_REPEAT):
                raise UsageError(f"cannot repeat {rounds} times; give 1 to {MAX_REPEAT}")
        self.name = name
        self.repeat = repeat
        self.at_most = at_most
        self._entries: list[tuple[str | Pipeline, Condition | None]] = []
        self.add(*steps)

    @classmethod
    def parse(cls, text: str) -> "Pipeline":
        """The pipeline that this text describes, as in --passes."""
        return _PipelineParser(text).parse()

    @property
    def steps(self) -> "list[str | Pipeline]":
        """The passes and pipelines directly in this one, whatever their conditions."""
        return [step for step, _ in self._entries]

    def add(self, *steps: "str | Pipeline", when: bool | Condition = True) -> Self:
        """Append steps. `when` may be a function of the Compiler that will run them."""
        for step in steps:
            if not isinstance(step, str | Pipeline):
                raise UsageError(f"a step is a pass's name or a Pipeline, not {step!r}")
            checked = _checked(step) if isinstance(step, str) else step
            if when:
                self._entries.append((checked, when if callable(when) else None))
        return self

    def resolve(self, compiler: object) -> "Pipeline":
        """A copy with only the steps whose conditions hold for `compiler`."""
        return self._resolve(compiler, MAX_DEPTH)

    def _resolve(self, compiler: object, depth: int) -> "Pipeline":
        if depth < 0:
            raise UsageError(f"the pipeline holds itself, or nests deeper than {MAX_DEPTH}")
        steps = (
            step if isinstance(step, str) else step._resolve(compiler, depth - 1)
            for step, when in self._entries
            if when is None or when(compiler)
        )
        return Pipeline(*steps, name=self.name, repeat=self.repeat, at_most=self.at_most)

    def _references(self) -> Iterator[str]:
        for step in self.steps:
            yield from [step] if isinstance(step, str) else step._references()

    def _names(self) -> set[str]:
        return {split_reference(split_options(each)[0])[0] for each in self._references()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Pipeline.parse({str(self)!r})"

    def __str__(self) -> str:
        """The text that `parse` reads. A step whose condition is still open starts with '?'."""
        plain = not self.name and self.repeat == 1
        return "\n".join(self._body() if plain else self._group())

    def _on_one_line(self) -> str:
        return re.sub(r"\n *", ",", re.sub(r"(?<=\()\n *|\n *(?=\))", "", str(self)))

    def _body(self) -> Iterator[str]:
        for step, when in self._entries:
            first, *rest = [step] if isinstance(step, str) else step._group()
            yield from (f"?{first}" if when else first, *rest)

    def _group(self) -> list[str]:
        if self.repeat == FIXED_POINT:
            suffix = "*" if self.at_most is None else f"*<={self.at_most}"
        else:
            suffix = "" if self.repeat == 1 else f"*{self.repeat}"
        return [f"{self.name}(", *(f"  {line}" for line in self._body()), f"){suffix}"]


class _PipelineParser:
    """Commas or line ends separate steps.

    A step is (PASS [options] | [NAME] '(' steps ')') [repeat].
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_TOKEN.finditer(text))[::-1]

    def parse(self) -> Pipeline:
        steps = self._steps(depth=0)
        if self._tokens:
            raise self._error("this ')' closes nothing")
        return Pipeline(*steps)

    def _steps(self, depth: int) -> list[str | Pipeline]:
        steps: list[str | Pipeline] = []
        while True:
            while self._take("mark", "\n"):
                pass
            if not self._tokens or self._peek("mark") == ")":
                return steps
            steps.append(self._step(depth))
            if (
                not self._take("mark", ",")
                and self._tokens
                and self._peek("mark") not in ("\n", ")")
            ):
                raise self._error("put a comma between steps")

    def _step(self, depth: int) -> str | Pipeline:
        name = self._take("name") or ""
        if self._peek("mark") == "(":
            if depth == MAX_DEPTH:
                raise self._error(f"groups nest deeper than {MAX_DEPTH}; flatten them")
            self._take("mark")
            steps = self._steps(depth + 1)
            if not self._take("mark", ")"):
                raise self._error("a '(' is not closed; add ')'")
        elif not name:
            raise self._error("give the name of a pass here")
        else:
            step = name + (self._take("options") or "")
            if not self._peek("repeat"):
                return step
            name, steps = "", [step]

        repeat = self._take("repeat") or "*1"
        digits = repeat.lstrip("*<=")
        if repeat == "*":
            return Pipeline(*steps, name=name, repeat=FIXED_POINT)
        if not 0 < len(digits) < 10:
            raise self._error("write *, *N or *<=N")
        if "<=" in repeat:
            return Pipeline(*steps, name=name, repeat=FIXED_POINT, at_most=int(digits))
        return Pipeline(*steps, name=name, repeat=int(digits))

    def _peek(self, kind: str) -> str | None:
        return self._tokens[-1][kind] if self._tokens else None

    def _take(self, kind: str, value: str | None = None) -> str | None:
        found = self._peek(kind)
        if found is None or value not in (None, found):
            return None
        self._tokens.pop()
        return found

    def _error(self, message: str) -> UsageError:
        token = self._tokens[-1] if self._tokens else None
        position = token.start() if token else len(self._text)
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        return UsageError(f"pipeline text, line {line}, column {column}: {message}")
