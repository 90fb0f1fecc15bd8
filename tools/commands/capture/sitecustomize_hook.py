"""The `sitecustomize` of each Python under hlo-lit capture. It records what JAX compiles.

XLA's dump flags would not do: programs overwrite XLA_FLAGS, and a hit in the persistent cache dumps
nothing. That Python may lack hlo-lit, so this needs it only for a GPU as --target.
"""

import functools
import importlib.util
import io
import os
import pickle
import re
import sys
import time
from collections.abc import Callable
from typing import Any

FILTER = "HLO_LIT_CAPTURE_NAME"
GPU, TOPOLOGY = "HLO_LIT_CAPTURE_GPU", "HLO_LIT_CAPTURE_TOPOLOGY"

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _record(*arguments: Any) -> None:
    """JAX changes the order of these arguments, so each is known by what it can do."""

    def with_a(*attributes: str) -> Any:
        return next(each for each in arguments if any(hasattr(each, a) for a in attributes))

    backend, computation = with_a("platform_version"), with_a("operation")
    options, devices = with_a("executable_build_options"), with_a("flat", "addressable_device_list")
    name = computation.operation.attributes["sym_name"].value
    record = {"name": name}
    if re.search(os.environ.get(FILTER, ""), name):
        bytecode = io.BytesIO()
        computation.operation.write_bytecode(bytecode)
        gpu = "rocm" if "rocm" in backend.platform_version else "cuda"
        record.update(
            bytecode=bytecode.getvalue(),
            options=options.SerializeAsString(),
            platform=gpu if backend.platform == "gpu" else backend.platform,
            device=getattr(devices, "flat", devices)[0].device_kind,
            device_count=len(backend.devices()),
            topology=_topology(backend.devices()) if backend.platform != "cpu" else "",
            release=sys.modules["jaxlib.version"].__version__,
            xla_flags=os.environ.get("XLA_FLAGS", ""),
        )
    path = os.path.join(_FOLDER, f"{time.time_ns():020}-{os.urandom(4).hex()}")
    with open(path, "wb") as file:
        pickle.dump(record, file, protocol=4)
    os.rename(path, f"{path}.record")


def _topology(gpus: list[Any]) -> str:
    """Their coordinates are a slice, a host in it and a place in the host."""
    places = [each.coords for each in gpus if len(getattr(each, "coords", ())) == 3]
    return "x".join(str(1 + max(axis)) for axis in zip(*places))  # noqa: B905


def _try_to_record(arguments: Callable[[], Any]) -> None:
    try:
        _record(*arguments())
    except Exception as error:  # No fault of ours may stop the program.
        print(f"hlo-lit: warning: a module was not captured: {error!r}", file=sys.stderr)


def _watch(compiler: Any) -> None:
    original = compiler.compile_or_get_cached

    @functools.wraps(original)
    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        # Before the compile, which may be the crash that the user is after.
        _try_to_record(lambda: (*args, *kwargs.values()))
        return original(*args, **kwargs)

    compiler.compile_or_get_cached = compile_or_get_cached


def _watch_for(target: str) -> None:
    try:
        from hlo_lit.tools.commands.capture.for_a_gpu import GpuCapture
    except ImportError as error:
        sys.exit(
            f"hlo-lit: --target={target} needs hlo-lit in the program's Python ({error}); "
            f"install it for {sys.executable}"
        )
    GpuCapture(target, os.environ[TOPOLOGY], _try_to_record)


class _Finder:
    """Waits for the program to import JAX. It may first only ask whether JAX is there."""

    def find_spec(self, name: str, *_: object) -> Any:
        if name != "jax":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if not (spec and spec.loader):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            compiler = sys.modules.get("jax._src.compiler")
            if target := os.environ.get(GPU):
                _watch_for(target)
            elif hasattr(compiler, "compile_or_get_cached"):
                _watch(compiler)

        spec.loader.exec_module = exec_module
        return spec


def _make_way() -> None:
    """Run the sitecustomize that this one hides, if there is one."""
    sys.path[:] = [each for each in sys.path if each != _FOLDER]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _make_way()
