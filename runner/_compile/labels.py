"""Whether an instruction's metadata puts it in a scope: 1, 0, or a range if it does not tell."""

import re

from .._base import ranges
from .._base.errors import did_you_mean
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._request import scopes
from . import origins

UNNAMED = ranges.between(0, 1, "What XLA added or merged may belong to the scope or not.")
_CUT_SHORT = ranges.between(
    0, 1, "A function may be missing from a stack that JAX cut short; use a jax.named_scope."
)
_JAXS_DEPTH = 100  # The default of jax_traceback_in_locations_limit.
_SEVERAL = "/("  # As in the label of a combined collective, jit(step)/(a/psum:b/psum).


class NamedScope:
    """JAX writes an op_name such as jit(step)/transpose(jvp(layer))/attention/dot_general."""

    def __init__(self, program: Module, scope: str) -> None:
        self._program, self._scope = program, scope
        path = r"\)*/(?:\w+\()*".join(map(re.escape, scope.split("/")))
        self._inside = re.compile(rf"(?:^|[/(]){path}(?:\)*/|\)+$)")
        # The last word is nearly always a primitive's name.
        self._at_the_end = re.compile(rf"(?:^|/){path}$")
        self._module = _letters(re.sub(r"\.\d+$", "", program.name))

    def of(self, instruction: Instruction) -> Figure:
        # MLIR joins the names of operations that it merges.
        return ranges.one_of(map(self._of_name, instruction.metadata.op_name.split(";")))

    def _of_name(self, name: str) -> Figure:
        common, several, _ = name.partition(_SEVERAL)
        if self._inside.search(common + several[:1]):
            return 1
        # Any other is an argument's name, or lacks the scopes of its callers.
        is_whole = "/" in name and _letters(name.partition("/")[0]) == self._module
        return 0 if is_whole and not several and not self._at_the_end.search(name) else UNNAMED

    def hint(self) -> str:
        paths = {each.metadata.op_name.rpartition("/")[0] for each in self._program.instructions()}
        names = {name for each in paths for name in re.split(r"\w+\(|[/)]", each) if name}
        return did_you_mean(self._scope, sorted(names))


class FunctionScope:
    def __init__(self, program: Module, file: str, name: str) -> None:
        self._file, self._name = file, name
        ids = {each.metadata.stack_frame_id for each in program.instructions()}
        self._stacks = {each: origins.stack(program, each) for each in ids}
        self._verdicts = {each: self._of_stack(stack) for each, stack in self._stacks.items()}

    def _of_stack(self, stack: list[origins.PythonFrame]) -> Figure:
        if any(map(self._is_ours, stack)):
            return 1
        # JAX keeps the innermost frames, and XLA may not have joined them to their caller's.
        if len(stack) < _JAXS_DEPTH and any(each.function == "<module>" for each in stack):
            return 0
        return _CUT_SHORT if stack else UNNAMED

    def of(self, instruction: Instruction) -> Figure:
        frame_id = instruction.metadata.stack_frame_id
        return UNNAMED if lists_several(instruction) else self._verdicts[frame_id]

    def _is_ours(self, frame: origins.PythonFrame) -> bool:
        in_file = not self._file or f"/{frame.file}".endswith(f"/{self._file}")
        return in_file and f".{frame.function}".endswith(f".{self._name}")

    def hint(self) -> str:
        names = {each.function for stack in self._stacks.values() for each in stack}
        return did_you_mean(f"{self._name}()", sorted(f"{each}()" for each in names))


def reader(program: Module, scope: str) -> NamedScope | FunctionScope:
    if function := scopes.function_of(scope):
        return FunctionScope(program, *function)
    return NamedScope(program, scope)


def lists_several(instruction: Instruction) -> bool:
    name = instruction.metadata.op_name
    return _SEVERAL in name or ";" in name


def _letters(name: str) -> str:
    """What jit(<lambda>) and the module jit__lambda have in common."""
    return re.sub(r"[\W_]", "", name)
