"""A program under each setting of a grid, on every core, as one table."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from .._api import IN_JAX, Compiler, Source, as_argument
from .._base import host
from .._base.errors import CompileError, CompilerCrash, CompilerTimeout, UsageError, did_you_mean
from .._base.ranges import ExactFigures
from .._process import isolation
from .._request import budget
from . import fitting
from .fitting import FitCheck, MemoryFraction

_USUAL_COLUMNS = ("peak_bytes", "total_flops", "estimated_ns")
_MEMORY = "bytes needed"


@dataclass(frozen=True)
class SweepRow:
    """`fits` is None where nothing limits the program, as on the CPU with no limits. One that
    does not compile has no figures and does not fit. `miss` is the reason."""

    setting: dict[str, Any]
    figures: ExactFigures
    fits: bool | None
    miss: str
    _memory: str = field(repr=False)


@dataclass(frozen=True)
class SweepTable:
    """As text it is a table in Markdown."""

    rows: tuple[SweepRow, ...]
    _columns: Sequence[str]
    _fraction: MemoryFraction

    def __repr__(self) -> str:
        cells = [self._cells(each) for each in self.rows]
        header = [name for name in cells[0] if any(each[name] for each in cells)]
        lines = [header, *([each[name].replace("|", r"\|") for name in header] for each in cells)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * each for each in widths])
        table = "\n".join(f"| {' | '.join(map(str.ljust, each, widths))} |" for each in lines)
        return f"{table}\n\n{self._fraction}" if _MEMORY in header else table

    def _cells(self, row: SweepRow) -> dict[str, str]:
        figures = {**row.figures, **row.figures.ranges}
        return {
            **{name: _label(name, value) for name, value in row.setting.items()},
            "fits?": {True: "yes", False: "no", None: ""}[row.fits],
            _MEMORY: row._memory,
            **{key: f"{figures[key]:,}" if key in figures else "" for key in self._columns},
            "why not": row.miss.partition("\n")[0],
        }


def sweep(
    program: Callable[..., Source] | Source,
    grid: Mapping[str, Iterable[Any]],
    *limits: str,
    columns: Sequence[str] = _USUAL_COLUMNS,
    memory_fraction: float | None = None,
    jobs: int | None = None,
    **bounds: Any,
) -> SweepTable:
    """Compile each combination of the grid's values, and tell which fit as `largest` does.

    A function is given all but `flags` as keyword arguments, and returns the module. For a module,
    the grid's names are arguments of Compiler. `bounds` are those of `Compiler.stats`.
    """
    axes, fraction = _axes(grid, callable(program)), fitting.fraction_of(memory_fraction)
    columns = [columns] if isinstance(columns, str) else list(columns)
    for key in columns:
        budget.check_key(key, "columns")
    columns += (each.key for each in fitting.parsed(limits))
    fitting.check_bounds(bounds)
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise UsageError(f"jobs is {jobs!r}; give a count from 1")
    modules: dict[tuple[int, ...], Source] = {}

    def check_of(setting: dict[str, Any]) -> FitCheck:
        if not callable(program):
            return FitCheck(Compiler(**setting), program, limits, fraction)
        own = {name: value for name, value in setting.items() if name != "flags"}
        # The values need not be hashable, and `axes` keeps them alive.
        if (key := tuple(map(id, own.values()))) not in modules:
            with IN_JAX:
                modules[key] = program(**own)
        # This refuses a module that was lowered for another target than its row's.
        compiler = Compiler(target=setting.get("target"), flags=setting.get("flags"))
        return FitCheck(compiler, modules[key], limits, fraction)

    pool, started = ThreadPoolExecutor(jobs or host.cores()), []
    with isolation.interruptible():
        try:
            # This thread lowers the next while the others wait for their compiles.
            for values in itertools.product(*axes.values()):
                setting = dict(zip(axes, values, strict=True))
                try:
                    started.append(pool.submit(_row, setting, check_of(setting), bounds))
                except Exception as error:
                    error.add_note(f"This was at the setting {setting}.")
                    raise
            return SweepTable(tuple(each.result() for each in started), columns, fraction)
        finally:
            pool.shutdown(cancel_futures=True)


def _row(setting: dict[str, Any], check: FitCheck, bounds: Mapping[str, Any]) -> SweepRow:
    try:
        outcome = check.run(bounds)
    except (CompileError, CompilerCrash, CompilerTimeout) as error:
        return SweepRow(setting, ExactFigures({}), False, str(error), "")
    fits = not outcome.miss if check.limits else None
    return SweepRow(setting, outcome.exact, fits, outcome.miss, check.memory(outcome.figures))


def _axes(grid: Mapping[str, Iterable[Any]], of_a_function: bool) -> dict[str, list[Any]]:
    example = "such as {'target': ['h100_sxm', 'b200']}"
    if not isinstance(grid, Mapping) or not grid:
        raise UsageError(f"the grid is {grid!r}; give a dict of lists, {example}")
    axes, known = {}, inspect.signature(Compiler).parameters
    for name, values in grid.items():
        is_a_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
        axes[name] = list(values) if is_a_list else []
        if not axes[name]:
            raise UsageError(f"the grid's {name} is {values!r}; give a list of values, {example}")
        if not of_a_function and name not in known:
            raise UsageError(
                f"a Compiler has no argument {name}{did_you_mean(name, known)}; to vary it, give a "
                "function that makes the module"
            )
    for each in (each for each in axes.get("flags", ()) if not isinstance(each, Mapping)):
        raise UsageError(f"the grid's flags hold {each!r}; give dicts, and {{}} for no flags")
    return axes


def _label(name: str, value: Any) -> str:
    if name == "flags":
        return " ".join(as_argument(*each) for each in value.items()) or "none"
    return " ".join(str(value).split())
