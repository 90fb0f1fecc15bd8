"""One run of the backend, which serves every stage and figure that is wanted of it."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .._base.errors import UsageError
from .._input import saved_executable
from .._process.worker import Dismissed
from ..native.backends import mosaic
from ..native.backends.cuda import built_by_cudnn
from ..native.status import StatusError
from ..native.xla.compiler import Buffers, Saving, StageHook
from ..native.xla.module import HloModule
from .session import Session

if TYPE_CHECKING:
    from .measurement import Measurement

AT_BUFFERS = ("hlo-backend", "buffer-assignment")

# The other stages are features of the same name.
_FEATURE_OF = {
    "llvm-after-optimizations": "llvm",
    "llvm-before-optimizations": "llvm",
    "sass": "ptx",
    "ttir": "triton",
    "ttgir": "triton",
}
_WITHOUT_MOSAIC = ("llvm", "llvm-after-optimizations", "llvm-before-optimizations", "mlir")


def feature_of(stage: str) -> str:
    return _FEATURE_OF.get(stage, stage)


class BackendRun:
    """It stops as soon as it has what is wanted, unless dumps or limits need it to end."""

    def __init__(
        self, session: Session, module: HloModule, measurement: "Measurement | None"
    ) -> None:
        self._session, self._module, self.measurement = session, module, measurement
        self.outputs: dict[str, bytes] = {}
        self._stages: list[str] = []
        self._watches: dict[str, StageHook] = {}
        self._keys: list[str] = []
        self.dumps = session.options.dumps(module.name)

    def want(self, stages: Iterable[str] = (), keys: Iterable[str] = ()) -> None:
        for stage in (each for each in stages if each not in self._stages):
            self._session.library.require(feature_of(stage))
            self._stages.append(stage)
            if stage not in AT_BUFFERS:
                self._watches[stage] = self._watch(stage)
        self._keys += keys

    @property
    def _wants_kernels(self) -> bool:
        return bool(self.measurement and self.measurement.needs_executable(self._keys))

    def run(self, pause: Callable[[], bool] | None = None, finish: bool = False) -> None:
        """This uses up the module. `pause` is called once the buffers are assigned, and may then
        want more. It says whether the run goes on, to its end, or is dropped."""
        compiler, measurement = self._session.compiler, self.measurement
        can_save = not self._session.library.inventory.refusal("kernels")
        asked = {each.saving for each in self._watches.values()}
        has_code = "code" in asked or self._wants_kernels or (pause and can_save)
        save: Saving = "whole" if "whole" in asked else "code" if has_code else ""
        finish = finish or bool(save or self.dumps or pause)
        if save:
            compiler.prepare_to_save()
        assigned, is_dropped = [], False

        def watch() -> None:
            for each in self._watches.values():
                stack.enter_context(compiler.watching(each, not finish and len(self._watches) == 1))
            if measurement and self._wants_kernels:
                measurement.watch_ptxas(stack)

        def at_buffers(buffers: Buffers) -> bool:
            nonlocal finish, is_dropped
            assigned.append(True)
            self._take(buffers)
            if pause and not pause():
                is_dropped = True
                return False
            # No limit holds on a program whose code cannot be generated.
            if measurement and measurement.request.expect and not finish:
                finish = not measurement.misses_a_limit()
            watch()
            if measurement and (finish or self._watches):
                # After a pause, figures are wanted only in case they are asked for.
                measurement.make_room(() if pause else self._keys)
            return finish or bool(self._watches)

        needs_buffers = measurement or pause or any(each in AT_BUFFERS for each in self._stages)
        with contextlib.ExitStack() as stack:
            if needs_buffers:
                stack.enter_context(compiler.at_buffers(self._module, at_buffers))
            else:
                watch()
            executable = compiler.run_backend(self._module, save)
        if is_dropped:
            raise Dismissed
        if needs_buffers and not assigned:
            raise StatusError("the backend ended before it assigned buffers")
        self.outputs |= {stage: each.output(executable) for stage, each in self._watches.items()}
        if measurement and self._wants_kernels:
            measurement.at_end(
                compiler.executable_proto(executable) if save == "whole" else executable
            )

    def _take(self, buffers: Buffers) -> None:
        if "hlo-backend" in self._stages:
            self.outputs["hlo-backend"] = self._module.to_text()
        if "buffer-assignment" in self._stages:
            self.outputs["buffer-assignment"] = buffers.describe()
        if self.measurement:
            self.measurement.at_buffers(buffers.serialize())

    def is_whole(self, stage: str) -> bool:
        """A check could pass for want of a kernel that the stage leaves out."""
        return not (stage in _WITHOUT_MOSAIC and self._module.calls(mosaic.TARGET))

    def _watch(self, stage: str) -> StageHook:
        session = self._session
        if not self.is_whole(stage):
            raise UsageError(
                f"--stage={stage} cannot show Mosaic GPU kernels; use --stage=ptx or --stage=sass"
            )
        if stage == "executable":
            return StageHook({}, self._stamped, saving="whole")
        if stage == "mlir":
            from ..native.xla import kernel_ir

            return kernel_ir.emitted(session.library)
        if feature_of(stage) == "llvm":
            return session.compiler.llvm_ir(optimized=stage != "llvm-before-optimizations")
        return session.platform.own_stage(stage, session, session.compiler)

    def _stamped(self, executable: bytes) -> bytes:
        session = self._session
        if targets := built_by_cudnn(self._module):
            session.worker.warn(f"this executable cannot run: only cuDNN can build {targets}")
        steady = session.platform.in_steady_order(session, executable)
        return saved_executable.stamp(steady, session.platform.name, session.build)
