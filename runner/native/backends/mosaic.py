"""Mosaic GPU kernels, which a handler in the CUDA plugin builds while the backend runs."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._base.errors import UsageError
from ..._base.ranges import Figure, unknown
from ..abi.detour import intercept
from ..abi.library import Library, copy_of, read
from ..xla.custom_calls import never_called
from ..xla.module import HloModule

TARGET = b"mosaic_gpu"

_FOLDER = "MOSAIC_GPU_DUMP_TO"
# As MLIR prints a string. Mosaic's own dump of the SASS has another form than ours.
_CUBIN = re.compile(rb'\bbin = "(\\7FELF[^"]*)"')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_LOOK_UP = "DynamicLibrary::getAddressOfSymbol"


class MosaicKernel(NamedTuple):
    name: bytes
    ptx: bytes
    cubin: bytes
    registers: int
    spill_bytes: int
    shared_bytes: Figure


def _with_a_runtime(library: Library) -> contextlib.AbstractContextManager[None]:
    """A kernel's launcher is linked to a runtime that comes with the CUDA driver's libraries."""
    library.require("mosaic")

    def find(original: Callable[..., int], *arguments: int) -> int:
        return never_called() if read(arguments[1]).startswith(TARGET) else original(*arguments)

    return intercept(library, _LOOK_UP, find)


def look_up(library: Library, symbol: bytes) -> int:
    """What a launcher's link finds for a symbol of that runtime."""
    with _with_a_runtime(library):
        return library.call(_LOOK_UP, 0, copy_of(symbol))


class Mosaic:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._folder: Path | None = None  # Of the last module's dumps.
        self._seen: set[str] = set()
        self._repeats = False

    @contextlib.contextmanager
    def building(self, module: HloModule, toolkit: str) -> Iterator[None]:
        """Around a run of the backend."""
        self._folder = None
        if not (own := module.calls(TARGET)):
            yield
            return
        hashes = {hash_ for each in own if (hash_ := each.setting("kernel_hash"))}
        self._repeats, self._seen = bool(hashes & self._seen), hashes | self._seen
        self._folder, users = Path(tempfile.mkdtemp()), os.environ.get(_FOLDER)
        # Mosaic ignores --xla_gpu_cuda_data_dir, and would take the system's ptxas and libdevice.
        os.environ.update({_FOLDER: str(self._folder), "CUDA_ROOT": toolkit, "CUDA_HOME": toolkit})
        try:
            with _with_a_runtime(self._library):
                yield
        finally:
            os.environ[_FOLDER] = users or ""
            if users and os.path.isdir(users):
                shutil.copytree(self._folder, users, dirs_exist_ok=True)

    def kernels(self) -> list[MosaicKernel]:
        """Those of the last module, in the order of building. Equal kernels are built once."""
        if not self._folder:
            return []
        if self._repeats:
            raise UsageError(
                "an earlier section has the same Mosaic GPU kernel, which is built and shown only "
                "once in a process; give each of these modules a file of its own"
            )
        dumps = sorted(self._folder.glob("*.ptx"), key=lambda e: _numbers(rb"\d+", bytes(e))[-1])
        found = list(map(self._read, dumps))
        if not found:
            raise self._library.unknown("the dumping of Mosaic GPU kernels")
        return found

    def _read(self, path: Path) -> MosaicKernel:
        def beside(suffix: str) -> bytes:
            file = path.with_suffix(suffix)
            return file.read_bytes() if file.exists() else b""

        ptx, report, passes = map(beside, (".ptx", ".ptxas", ".mlir-passes.log"))
        name, cubin = re.search(rb"\.entry ([\w$]+)", ptx), _CUBIN.search(passes)
        registers = _numbers(rb"Used (\d+) registers", report)
        spills = _numbers(rb"(\d+) bytes spill stores", report)
        if not (name and cubin and registers and spills):
            raise self._library.unknown("the dumping of Mosaic GPU kernels")
        static = max(_numbers(rb"(\d+) bytes smem", report), default=0)
        # The second form is that of releases with no such attribute.
        dynamic = _numbers(rb"mosaic_gpu\.smem_bytes = (\d+)", passes) or _numbers(
            rb"dynamic_shared_memory_size %c(\d+)_i32", passes
        )
        unsaid = unknown("Mosaic GPU does not say how much shared memory a kernel is given.")
        shared = static + (dynamic[-1] if dynamic else unsaid)
        binary = _ESCAPE.sub(_unescaped, cubin[1])
        return MosaicKernel(name[1], ptx, binary, max(registers), max(spills), shared)


def _numbers(pattern: bytes, text: bytes) -> list[int]:
    return list(map(int, re.findall(pattern, text)))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return escape[1] if len(escape[1]) == 1 else bytes.fromhex(escape[1].decode())
