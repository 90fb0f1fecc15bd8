"""A small use of each feature, by the way that users take, and what must come of it."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import _platforms
from .._base.errors import CompileError, SetupError
from .._base.section import Format, Section
from .._compile import catalog, jobs
from .._compile.backend import BackendRun
from .._compile.measurement import Measurement
from .._compile.session import Session
from .._compile.stages import optimized, require_features
from .._execute import run_job, run_request
from .._process.worker import Worker
from .._request import debug_flags
from .._request.budget import Expectation
from .._request.compile import Compile
from .._request.pipeline import Pipeline
from .._request.request import Logging, Request
from ..native.backends import mosaic
from ..native.xla import custom_calls, made, partitioner, watching

_MODULE = b"""
HloModule self_test
ENTRY main {
  x = s32[1024] parameter(0)
  once = s32[1024] negate(x)
  twice = s32[1024] negate(once)
  back = s32[1024] reverse(x), dimensions={0}
  ROOT product = s32[1024] multiply(twice, back)
}
"""
_SECTION = Section("self-test", "hlo", _MODULE)
_INVALID = _MODULE.replace(b"s32[1024] multiply", b"s32[7] multiply")
_DEAD_CODE = _MODULE.replace(b"multiply(twice", b"multiply(x")
_SCHEDULED = _DEAD_CODE.replace(b"self_test", b"self_test, is_scheduled=true")
_SHARDED = _MODULE.replace(b"parameter(0)", b"parameter(0), sharding={devices=[2]<=[2]}")
_TWO_KERNELS = b"""
ENTRY main {
  x = s32[4] parameter(0)
  k = s32[4] constant({3, 1, 4, 1})
  y = s32[512] parameter(1)
  ROOT both = (s32[4], s32[512]) tuple(s32[4] multiply(x, k), s32[512] negate(y))
}
"""
_CUSTOM_CALLS = b"""
ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] custom-call(x), custom_call_target="self_test_ffi", backend_config={},
    api_version=API_VERSION_TYPED_FFI, frontend_attributes={num_batch_dims="0"}
  ROOT z = f32[4] custom-call(y), custom_call_target="self_test_legacy"
}
""".replace(b",\n   ", b",")
_DOT = b"""
ENTRY main {
  x = bf16[64,64] parameter(0)
  y = s8[64,64] parameter(1)
  ROOT d = bf16[64,64] dot(x, bf16[64,64] convert(y)),
    lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""
_TOP_K = b"ENTRY main { ROOT y = (f32[2,4], s32[2,4]) topk(f32[2,2048] parameter(0)), k=4 }"
_TO_PARTITION = (
    b"""
ENTRY main {
  x = f32[8] parameter(0), sharding={devices=[2]<=[2]}
  ROOT y = f32[8] custom-call(x), custom_call_target="%s", sharding={devices=[2]<=[2]}
}
"""
    % partitioner.TARGET
)
_STABLEHLO = b"""
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.sine %x : tensor<4xf32> loc("here")
  return %y : tensor<4xf32>
}
"""


class Bench:
    """What a probe works with. Each probe starts from XLA's default flags."""

    def __init__(self, compile_: Compile, worker: Worker) -> None:
        self.base, self.worker = compile_, worker
        self.on_gpu = bool(_platforms.of(compile_).maker)

    def compile(
        self, request: Request, data: bytes = _MODULE, format_: Format = "hlo", **changes: object
    ) -> bytes:
        sections = (Section("self-test", format_, data),)
        compile_ = self.base.replace(sections=sections, request=request, **changes)
        return jobs.compile_sections(Session(compile_, self.worker))[0].text

    def stages(self, *names: str) -> bytes:
        return b"".join(self.compile(Request(each)) for each in names)

    def passes(self, names: Sequence[str], data: bytes = _DEAD_CODE) -> bytes:
        return self.compile(Request(passes=Pipeline(*names)), data)

    def session(self) -> Session:
        return Session(self.base, self.worker)

    def figures(self, *keys: str, data: bytes = _MODULE) -> bytes:
        session, section = self.session(), Section("self-test", "hlo", data)
        request = Request(expect=tuple(Expectation(key, ">=", 0) for key in keys))
        require_features(session, request)
        with session.working_on(section, "compiling", "stage stats"):
            module = optimized(session, session.load(section))
            backend = BackendRun(session, module, Measurement(session, module, request, keys))
            backend.want(keys=keys)
            backend.run()
            assert backend.measurement
            return json.dumps(backend.measurement.figures(keys), default=str).encode()


class Probe(NamedTuple):
    run: Callable[[Bench], bytes]
    expected: bytes  # A pattern, in which a dot also matches a line's end.


def _hlo(bench: Bench) -> bytes:
    try:
        bench.compile(Request(), _INVALID)
    except CompileError:
        return bench.stages("hlo")
    return b"The verifier accepted an invalid module."


def _llvm(bench: Bench) -> bytes:
    stages = ("llvm-before-optimizations", "llvm")
    return b"".join(bench.compile(Request(each), _TWO_KERNELS) for each in stages)


def _asm(bench: Bench) -> bytes:
    assembly = bench.stages("asm")
    # This condemns the whole build, since every result would then follow the host's CPU.
    if re.search(rb"%[yz]mm|\bz\d+\.s", assembly):
        raise SetupError("the CPU target did not reach the compiler")
    return assembly


def _kernels(bench: Bench) -> bytes:
    if not bench.on_gpu:
        return bench.figures("kernels")
    if bench.figures("shared_bytes", data=_TOP_K).endswith(b": 0}"):
        return b"A kernel's dynamic shared memory went unseen."
    return bench.figures("kernels", "registers", "shared_bytes")


def _lifetimes(bench: Bench) -> bytes:
    session = bench.session()
    module = optimized(session, session.load(_SECTION))
    stop = session.compiler.at_buffers(module, lambda _: False)
    with watching.live_ranges(module) as ranges, stop:
        session.compiler.run_backend(module)
    return b"".join(ranges)


def _trace(bench: Bench) -> bytes:
    return re.sub(rb" +[\d.]+ ms", b"", bench.compile(Request(print_changed=True)))


def _scheduling(bench: Bench) -> bytes:
    schedulers = ["hlo-memory-scheduler"]
    if bench.on_gpu:
        schedulers.append("latency-hiding-scheduler")
    scheduled = b"".join(bench.passes(["dce", each]) for each in schedulers)
    return scheduled + bench.passes(["dce"], _SCHEDULED)


def _tool_passes(bench: Bench) -> bytes:
    library = bench.session().library
    library.require("tool-passes")
    return bench.passes(made.names(library))


def _cpu_passes(bench: Bench) -> bytes:
    session = bench.session()
    module = session.load(Section("self-test", "hlo", catalog.TRIVIAL))
    return " ".join(catalog.Catalog(session, _platforms.CPU, module).own_names()).encode()


def _print_options(bench: Bench) -> bytes:
    return bench.compile(Request(passes=Pipeline(), print_options="print_result_shape=false"))


def _protos(bench: Bench) -> bytes:
    text = bench.compile(Request(emit_proto=True))
    return bench.compile(Request(), text, "pbtxt")


def _stablehlo(bench: Bench) -> bytes:
    from ..native.xla.mlir import MlirModule

    whole = MlirModule(bench.session().library, _STABLEHLO).to_text(whole=True)
    return bench.compile(Request(), whole.encode(), "stablehlo")


def _hunt(bench: Bench) -> bytes:
    from ..native.xla import mlir, module

    session = bench.session()
    opcodes = json.dumps(module.opcodes(session.library))
    converted = mlir.MlirModule(session.library, session.load(_SECTION))
    return (opcodes + converted.to_text(whole=False)).encode()


def _custom_calls(bench: Bench) -> bytes:
    # Only a backend asks for handlers, and another feature may be what it lacks.
    has_backend = not bench.session().library.inventory.refusal("llvm")
    if has_backend:
        bench.compile(Request("llvm"), _CUSTOM_CALLS)
    return bench.compile(Request(), _CUSTOM_CALLS)


def _custom_partitioning(bench: Bench) -> bytes:
    def answer(question: partitioner.Question) -> partitioner.Answer:
        sharding = question.result.sharding or question.operands[0].sharding or b""
        return partitioner.Answer(sharding, [sharding], _STABLEHLO)

    session = bench.session()
    partitioner.register(session.library, answer)
    module = session.load(Section("self-test", "hlo", _TO_PARTITION))
    return session.compiler.run_hlo_passes(module).to_text()


def _mosaic(bench: Bench) -> bytes:
    """Only JAX can make a kernel, so this tries the one thing that we add to its build."""
    found = mosaic.look_up(bench.session().library, b"mosaic_gpu_init")
    return b"linked" if found == custom_calls.never_called() else b""


def _triton(bench: Bench) -> bytes:
    # Triton does not serve the oldest GPUs, on which a library may be tested.
    target = {"v100": "h100_sxm"}.get(bench.base.target or "", bench.base.target)
    flags = ("--xla_gpu_autotune_level=0",)  # Old releases need a device to do otherwise.
    stages = (Request("ttir"), Request("ttgir"))
    return b"".join(bench.compile(each, _DOT, target=target, flags=flags) for each in stages)


def _saved(stage: str) -> Callable[[Bench], bytes]:
    return lambda bench: bench.compile(Request(stage), bench.stages("executable"), "executable")


def _run(module: bytes) -> Callable[[Bench], bytes]:
    section, request = Section("self-test", "hlo", module), run_request.RunRequest(values="signed")

    def run(bench: Bench) -> bytes:
        report = dict(
            run_job.run(Session(bench.base.replace(sections=(section,)), bench.worker), request)
        )
        # The rest has measured times.
        return json.dumps({key: report.get(key) for key in ("results", "devices")}).encode()

    return run


def _dumps(bench: Bench) -> bytes:
    folder = bench.worker.scratch / "dumps"
    bench.compile(Request(), flags=(f"--xla_dump_to={folder}",))
    if not bench.session().options.dumps("self_test"):
        return b""
    return b"".join(each.read_bytes() for each in folder.glob("*.after_hlo_passes.txt"))


def _list_flags(bench: Bench) -> bytes:
    flags = debug_flags.parse_usage(bench.session().options.usage())
    return "".join(f"{each.name} {each.type}\n" for each in flags).encode()


def _logged(logging: Logging, source: bytes) -> Callable[[Bench], bytes]:
    """A level cannot be lowered again, so these come last, and each looks for another file."""

    def probe(bench: Bench) -> bytes:
        stderr = os.dup(2)
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)
            try:
                bench.compile(Request(), logging=logging)
            finally:
                os.dup2(stderr, 2)
            log.seek(0)
            return b"".join(re.findall(rb"(?m)^(I)\d.* %s\.cc:" % source, log.read())[:1])

    return probe


_SIMPLIFIED = rb"\A(?!.*negate\().* multiply\("
_ALLOCATED = rb"allocation 0: size 4096|parameter allocation: +4\.0KiB"

PROBES = {
    "hlo": Probe(_hlo, _SIMPLIFIED),
    "hlo-backend": Probe(lambda bench: bench.stages("hlo-backend"), rb"is_scheduled=true"),
    "buffer-assignment": Probe(lambda bench: bench.stages("buffer-assignment"), _ALLOCATED),
    "mlir": Probe(lambda bench: bench.stages("mlir"), rb"\A// Kernel \S+\n.*arith\.muli"),
    "triton": Probe(_triton, rb"\A// Kernel (?:(?!ttg\.).)*tt\.dot.*// Kernel .*#ttg\."),
    "llvm": Probe(_llvm, rb"\A(?:(?>.*?\ndefine )){4}"),
    "asm": Probe(_asm, rb"\tpmulld\t|\bmul\S*\t[^\n]*v\d|\tv_mul_lo"),
    "ptx": Probe(lambda bench: bench.stages("ptx"), rb"\.target sm_[79]0.*mul\."),
    "thunks": Probe(lambda bench: bench.stages("thunks"), rb"\A00\d: (kernel|k\w*Kernel)\b"),
    "html": Probe(lambda bench: bench.stages("html"), rb"<!DOCTYPE html>|PK\x03\x04"),
    "executable": Probe(lambda bench: bench.stages("executable"), rb"\A.{1000}"),
    "stats": Probe(
        lambda bench: bench.figures("argument_bytes", "output_bytes", "temp_bytes", "fusions"),
        rb": 4096, .*: 4096, .*: 0, .*: 1}",
    ),
    "flops": Probe(
        lambda bench: bench.figures("flops", "bytes_accessed"), rb": [1-9]\d{3}, .*: (8192|12288)}"
    ),
    "kernels": Probe(_kernels, rb': 1(}|, "registers": [1-9]\d?, "shared_bytes": 0})'),
    "spills": Probe(lambda bench: bench.figures("spill_bytes"), rb": 0}"),
    "lifetimes": Probe(_lifetimes, rb"BufferLiveRange:.*\}:\d+-\d+"),
    "trace": Probe(_trace, rb"(?m)^(algsimp|gpu-algebraic-simplifier)@\d+$"),
    "passes": Probe(lambda bench: bench.passes(["dce", "layout-assignment"]), _SIMPLIFIED),
    "scheduling": Probe(_scheduling, rb"\A(?!.*negate\()HloModule self_test, is_scheduled=true"),
    "tool-passes": Probe(_tool_passes, rb"negate\(.* multiply\("),
    "cpu-passes": Probe(_cpu_passes, rb"algsimp .*cpu-parallel-task-assigner"),
    "test-passes": Probe(
        lambda bench: bench.passes(["test-only-foo2bar"], _MODULE.replace(b"back", b"foo")),
        rb"%bar = ",
    ),
    "print-options": Probe(_print_options, rb"%product = multiply\("),
    "protos": Probe(_protos, _SIMPLIFIED),
    "devices": Probe(lambda bench: bench.compile(Request(), _SHARDED), rb"s32\[512\]"),
    "stablehlo": Probe(_stablehlo, rb' sine\(.*op_name="here"'),
    "custom-calls": Probe(_custom_calls, rb"self_test_ffi.*self_test_legacy"),
    "custom-partitioning": Probe(_custom_partitioning, rb"f32\[4\]\S* sine\("),
    "mosaic": Probe(_mosaic, rb"linked"),
    "saved-hlo": Probe(_saved("hlo"), rb"is_scheduled=true.* multiply\("),
    "saved-buffers": Probe(_saved("buffer-assignment"), _ALLOCATED),
    "run": Probe(_run(_TWO_KERNELS), rb'"elements": 4, .*"wrong": 0'),
    "run-devices": Probe(_run(_SHARDED), rb'"elements": 1024, "wrong": 0.*"devices": 2'),
    "hunt": Probe(_hunt, rb'"add": true, .*"dot": false, .*stablehlo\.reverse'),
    "dumps": Probe(_dumps, _SIMPLIFIED),
    "list-flags": Probe(_list_flags, rb"\nxla_dump_to string\n"),
    "vmodule": Probe(
        _logged(Logging(0, 0, (("hlo_pass_pipeline", 1),)), b"hlo_pass_pipeline"), b"I"
    ),
    "vlog": Probe(_logged(Logging(0, 1), rb"(?!hlo_pass_pipeline)\w+"), b"I"),
}
