"""The `sitecustomize` of each Python under hlo-lit capture. It records what JAX compiles.

XLA's dump flags would not do: programs overwrite XLA_FLAGS, and a hit in the persistent cache dumps
nothing. That Python may lack hlo-lit, so this uses the standard library alone.
"""

import functools
import importlib.util
import io
import os
import pickle
import re
import sys
import time
from typing import Any

FILTER = "HLO_LIT_CAPTURE_NAME"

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


def _watch(compiler: Any) -> None:
    original = compiler.compile_or_get_cached

    @functools.wraps(original)
    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        # Before the compile, which may be the crash that the user is after.
        try:
            _record(*args, *kwargs.values())
        except Exception as error:  # No fault of ours may stop the program.
            print(f"hlo-lit: warning: a module was not captured: {error!r}", file=sys.stderr)
        return original(*args, **kwargs)

    compiler.compile_or_get_cached = compile_or_get_cached


class _Finder:
    """Waits for the program to import JAX."""

    def find_spec(self, name: str, *_: object) -> Any:
        if name != "jax._src.compiler":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if hasattr(module, "compile_or_get_cached"):
                _watch(module)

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
