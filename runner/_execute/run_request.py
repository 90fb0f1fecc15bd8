"""What hlo-lit run asks of its worker."""

from collections.abc import Mapping
from typing import NamedTuple

from .._base.section import Section
from .._compile.session import Session
from ..native.xla.module import HloModule
from .thunks import GpuProgram

# The bounds of the floats in arguments, in the order that they are tried.
RANGES = {"signed": (-1.0, 1.0), "positive": (0.1, 1.0), "small": (0.001, 0.02)}
# What is tried once those agree, and in at most how many draws.
EDGES = {"outside": 16, "ties": 8, "extremes": 2}


class Snapshot(NamedTuple):
    """A module at one moment. Its text would lose how the partitioner split its signature."""

    module: bytes  # An HloModuleProto.
    replicas: int
    partitions: int
    excess_precision: bool
    flushes: bool  # Whether its flags let denormal numbers become zero.

    @classmethod
    def of(cls, session: Session, module: HloModule) -> "Snapshot":
        config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
        options, is_cpu = config.debug_options, session.platform.compiler in (None, "cpu")
        flushes = getattr(options, "xla_cpu_ftz", True) if is_cpu else options.xla_gpu_ftz
        devices = config.replica_count, config.num_partitions
        return cls(module.serialize(), *devices, options.xla_allow_excess_precision, flushes)


class PtxFile(NamedTuple):
    name: str
    text: str


class RunRequest(NamedTuple):
    seed: int = 0
    values: str | None = None  # One of RANGES or EDGES, or None for a range and then the edges.
    given: Mapping[int, str] = {}  # By parameter: numbers, or a NumPy file.
    compare: bool = True
    rtol: float | None = None
    atol: float | None = None
    repeat: int = 1
    limit: float | None = None  # In seconds.
    timed: bool = False
    passes_only: bool = False  # Evaluate the module after the HLO passes, and generate no code.
    ptx: PtxFile | None = None  # Kernels to run in place of XLA's.
    excess_precision: bool = True  # The run sets this and the next two, from the compile.
    flushes: bool = True
    dot_type: str = "f32"
    # From run_job.transform. Evaluate both of these, in place of compiling and running.
    transformed: tuple[Snapshot, Snapshot] | None = None
    # From run_job.compile_for_gpu, as those then are. Run this in place of evaluating the second.
    program: GpuProgram | None = None
    # Evaluate this in place of the second of those, or of compiling and running.
    midway: Section | None = None
