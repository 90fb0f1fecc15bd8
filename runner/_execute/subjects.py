"""What is held to the reference: compiled code, or the module that some passes left."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from .._base.errors import UsageError
from .._base.failure import Phase
from .._compile.session import Session
from .._hlo.model import Module
from .._platforms import cpu
from .devices import ModuleOnDevices
from .numpy_arrays import Arrays
from .program import LoadedProgram
from .reference import Reference, require_memory
from .run_request import RunRequest


class CompiledSubject:
    def __init__(self, task: ModuleOnDevices) -> None:
        session, section, module, devices = self._task = task
        for each in module.instructions():
            if each.opcode.startswith(("infeed", "outfeed", "send", "recv")):
                raise UsageError(
                    f"{section.locate()}: {each.name} ({each.opcode}) needs a host, so it cannot "
                    "run here; put a parameter in its place"
                )
            if re.fullmatch(r"xla_\w*python_\w+_callback", each.target):
                raise UsageError(
                    f"{section.locate()}: {each.name} is a Python callback ({each.target}), which "
                    "lives in the process that traced it; remove it, as by dropping jax.debug.print"
                )
        shardings = (each.sharding for each in module.instructions())
        if devices.partitions == 1 and any(each and each.is_tiled for each in shardings):
            session.worker.warn(
                f"{section.locate()} is sharded but runs as one partition, so nothing of the "
                "partitioner is checked; drop --num_partitions=1"
            )
        threads, loaded = _threads(session), session.load(section)
        with self._working("compiling", "stage executable"):
            self._program = LoadedProgram(session, loaded, threads, devices)
        require_memory(section, self._program.size())
        self.module = self._program.module

    def results(self, arguments: Sequence[Arrays], _values: str) -> list[Arrays]:
        with self._working("running"):
            self._program.run(arguments, None)
            return self._program.results()

    def time(self, arguments: Sequence[Arrays], request: RunRequest) -> dict[str, Any]:
        """The best of several runs. One that is far over the limit is not waited for."""
        time_limit = request.limit and max(3 * request.limit, request.limit + 2)
        times = []
        with self._working("running"):
            for _ in range(request.repeat):
                if (seconds := self._program.run(arguments, time_limit)) is None:
                    return {"stopped_after": time_limit}
                times.append(seconds)
        return {"seconds": min(times)}

    @contextlib.contextmanager
    def _working(self, phase: Phase, label: str = "") -> Iterator[None]:
        session, section, *_ = self._task
        with session.working_on(section, phase, label):
            yield
        # A time-out in our own drawing and comparing is no hang of XLA's.
        session.worker.announce("evaluating", f"{section.locate()}: evaluating")


class EvaluatedSubject:
    def __init__(self, task: ModuleOnDevices, module: Module) -> None:
        section = task.section._replace(file=f"{task.section.file} after the passes")
        self.module, after = module, task._replace(section=section, module=module)
        # It waits, so that what the input itself lacks is not laid to the passes.
        self._reference = functools.cache(lambda: Reference(after))

    def results(self, arguments: Sequence[Arrays], _values: str) -> list[Arrays]:
        return self._reference().evaluate(arguments)


def _threads(session: Session) -> int:
    """As many as the target has cores, if this machine can run its code."""
    target = session.compile.target or cpu.DEFAULT_CPU
    level = cast(cpu.Cpu, session.platform).level(session, target)
    if level and (missing := _missing_features(level)):
        raise UsageError(
            f"this machine cannot run code for --target={target}, since it lacks "
            f"{', '.join(missing)}; pass -- --target=host"
        )
    return cpu.CPU_CORES if level else os.cpu_count() or 1


def _missing_features(target: cpu.CpuTarget) -> list[str]:
    """Vector extensions tell the levels apart. Linux spells them as LLVM does, but for marks."""
    if not (needed := re.findall(r"\+((?:sse4|avx|amx|sve)[^,]*)", target.features)):
        return []
    listing = Path("/proc/cpuinfo")
    present = listing.read_text().replace("_", "").split() if listing.exists() else []
    return [each for each in needed if re.sub(r"[.-]", "", each) not in present]
