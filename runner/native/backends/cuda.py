"""The CUDA compiler in its PJRT plugin."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._base.errors import SetupError
from ..abi.detour import Handler, intercept, replace
from ..abi.library import OK, UNAVAILABLE, WORD, Library, allocate, read, set_words, word
from ..status import StatusError
from ..xla import passes
from ..xla.compiler import StageHook
from ..xla.flags import DebugOptions
from ..xla.module import HloModule
from .gpu import GpuCompiler, Kernel, in_order
from .mosaic import Mosaic

# Only cuDNN can build the kernels of these, and size their workspaces.
_BUILT_BY_CUDNN = (b"__cudnn$fmha", b"__cudnn$blockScaledDot")
_CUDNN_PASSES = ("cudnn-custom-call-compiler", "cudnn-fusion-compiler")
_MAY_GO_TO_CUDNN = b"__op$block_scaled_dot"


def built_by_cudnn(module: HloModule) -> str:
    """The targets of such calls in a module, and the kind of such fusions, or nothing."""
    names = [each.decode() for each in _BUILT_BY_CUDNN if module.calls(each)]
    return " and ".join([*names, "__cudnn$fusion"] if module.has_cudnn_fusion else names)


def built_with(library: Library) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The versions of CUDA and cuDNN that the plugin was built with. Old releases do not say."""
    if not library.inventory.has("Cuda::GetRuntimeAbiVersion"):
        return None
    versions = word(library.call_status_or("Cuda::GetRuntimeAbiVersion", allocate()))
    # cuda_runtime_abi_version.h: the vtable, then three numbers for each.
    numbers = struct.unpack("6I", read(versions + WORD, 24))
    if f"-cuda{numbers[0]}-" not in library.build.distribution:
        raise library.unknown("the layout of CudaRuntimeAbiVersion")
    return numbers[:3], numbers[3:]


def learn_ahead(library: Library, toolkit: Path) -> None:
    """Have XLA find out what it keeps for the life of a process, and no flag can change."""
    if library.inventory.found("HloOpProfiles::Singleton"):
        library.call("HloOpProfiles::Singleton")
    for tool in (toolkit / "bin/ptxas", toolkit / "bin/nvlink"):
        if library.inventory.found("GetToolVersion") and tool.exists():
            library.construct("GetToolVersion", *library.view(bytes(tool)))


class CudaCompiler(GpuCompiler):
    ffi_platform = "CUDA"

    def __init__(self, library: Library, options: DebugOptions, ptxas_limit: str | None) -> None:
        """`ptxas_limit` is the error to give if a stage needs a ptxas that lacks the target."""
        # With no driver, cuDNN or nvJitLink to load, a host's GPU and CUDA cannot shape the result.
        replace(library, "GetDsoHandle", lambda result, *_: set_words(result, UNAVAILABLE))
        super().__init__(library, options, "Cuda")
        self._leave_to_library("Cudnn::IsSupported")
        self._ptxas_limit = ptxas_limit
        self.mosaic = Mosaic(library)

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        try:
            optimized = super().run_hlo_passes(module)
        except StatusError as error:
            if "cache hit for deviceless compilation" in str(error):
                raise SetupError(
                    "this release cannot do that: before 0.9.0, tiling a dot for Triton takes a "
                    "device; pass --xla_gpu_autotune_level=0, or install a newer release"
                ) from None
            raise
        if self._has_left_work or optimized.calls(_MAY_GO_TO_CUDNN):
            optimized.read_again()
        return optimized

    def ptx(self) -> StageHook:
        """The PTX of every kernel, once ptxas has accepted it."""

        def join(kernels: list[Kernel]) -> bytes:
            mosaic = (Kernel(each.name, each.ptx) for each in self.mosaic.kernels())
            return b"// GPU Executable\n" + b"".join(in_order([*kernels, *mosaic]))

        return self._compiled(self.library.string, join)

    def cubins(self, join: Callable[[list[bytes]], bytes]) -> StageHook:
        def binary(result: int) -> bytes:
            vector = result + self.library.string_size
            return read(word(vector), word(vector + WORD) - word(vector))

        def with_mosaic(kernels: list[Kernel]) -> bytes:
            mosaic = (Kernel(each.name, each.cubin) for each in self.mosaic.kernels())
            return join(list(filter(None, in_order([*kernels, *mosaic]))))

        return self._compiled(binary, with_mosaic)

    @contextlib.contextmanager
    def recording_ptxas(self) -> Iterator[list[bytes]]:
        """What ptxas writes to stderr during the block. XLA has it warn of spills."""
        written: list[bytes] = []

        def communicate(original: Callable[..., int], *arguments: int) -> int:
            status = original(*arguments)
            if arguments[3]:
                written.append(self.library.string(arguments[3]))
            return status

        with intercept(self.library, "SubProcess::Communicate", communicate):
            yield written

    def _forget_this_host(self, module: HloModule) -> None:
        default = self.options.defaults.get("xla_gpu_cuda_data_dir", "")
        module.set_flags(self.options, f"--xla_gpu_cuda_data_dir={default}")

    def _skipping_machine_code(self, optimized: bool) -> dict[str, Handler]:
        # Given empty PTX, XLA does not start ptxas.
        def discard_ptx(original: Callable[..., int], *arguments: int) -> int:
            result = arguments[0]
            if optimized:
                original(*arguments)
            else:
                self.library.put_string(set_words(result, OK) + WORD, b"")
            if word(result) == OK:
                self.library.take_string(result + WORD)
            return result

        return {"CompileToPtx": discard_ptx}

    def lacks_cudnn_for(self, module: HloModule) -> bool:
        mode = "xla_gpu_cudnn_deviceless_compilation_mode"
        as_ever = self.options.get(mode) == self.options.defaults.get(mode, "")
        return as_ever and bool(built_by_cudnn(module))

    def _run_backend(
        self, module: HloModule, handlers: dict[str, Handler], options: int = 0
    ) -> int:
        # From 0.12 these passes fail for want of cuDNN. Earlier releases skip them with no device.
        def skip_cudnn(original: Callable[..., int], *arguments: int) -> int:
            if passes.name_of(self.library, arguments[1]) in _CUDNN_PASSES:
                return passes.answer(arguments[0], False)
            return original(*arguments)

        if self.lacks_cudnn_for(module):
            handlers = {**handlers, passes.RUN: skip_cudnn}
        try:
            with self.mosaic.building(module, self.options.get("xla_gpu_cuda_data_dir")):
                return super()._run_backend(module, handlers, options)
        except StatusError as error:
            if self._ptxas_limit and "ptxas" in str(error):
                raise SetupError(self._ptxas_limit) from None
            raise
