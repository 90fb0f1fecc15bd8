"""What a hunt asks of a worker, beyond a compile and a run."""

from collections.abc import Iterator

from hlo_lit._base.errors import UsageError
from hlo_lit._client import Client
from hlo_lit._compile import stages
from hlo_lit._compile.session import Session
from hlo_lit._compile.trace import Trace
from hlo_lit._execute.rounding import ELEMENTWISE
from hlo_lit._hlo import hlo_text, signature, stablehlo_text
from hlo_lit._hlo.model import Module
from hlo_lit._request.compile import Compile
from hlo_lit.native.xla import passes
from hlo_lit.native.xla.mlir import MlirModule

from ..._invoke import opt
from ..._reducer import names

EMITTER, PTX = "emitter: ", "PTX: "
_NO_CODE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


def as_stablehlo(text: str) -> str:
    """With Shardy's shardings for those that name axes. Raises an Error if XLA cannot make it."""
    module = hlo_text.parse(text)
    takes_a_tuple = any(each.shape.is_tuple for each in module.entry.parameters())
    if takes_a_tuple and signature.reuses_arguments(module):
        # XLA flattens the tuples, and leaves the aliases with the old numbers.
        raise UsageError("a module that donates arguments and takes a tuple has no StableHLO")
    if any(each.name == "main" for each in module.computations if each is not module.entry):
        # It would keep that name, by which StableHLO knows the entry.
        text = str(names.anonymized(module))
    return Client(opt.with_text(Compile("cpu"), text)).run(_converted)


def _converted(session: Session) -> str:
    [section] = session.compile.sections
    module = session.load_unverified(section, infer_devices=False)
    # Or the fault of an invalid module would be laid to the conversion.
    session.verify(section, module)
    with session.working_on(section, "reading"):
        text = MlirModule(session.library, module).to_text(whole=True)
    return stablehlo_text.for_shardy(stablehlo_text.without_provenance(text.encode()) or "")


def reached(session: Session) -> frozenset[str]:
    """The passes that change the module, and the emitters that it then needs."""
    [section], trace = session.compile.sections, Trace(session.compile.request)
    module = session.load(section)
    with session.working_on(section, "compiling", "stage hlo"):
        with trace.following(section.locate()), passes.observed(session.library, trace):
            module = stages.optimized(session, module)
        emitters = _emitters(session.schemas.model(module.serialize()))
    changed = (each.name.partition("@")[0] for each in trace.reports if each.changed)
    return frozenset((*changed, *(f"{EMITTER}{session.platform.name} {e}" for e in emitters)))


def _emitters(module: Module) -> Iterator[str]:
    """XLA chooses a fusion's emitter by its kind, and by what in it is not elementwise."""
    for each in module.instructions():
        if each.opcode in _NO_CODE:
            continue
        name = "elementwise" if each.opcode in ELEMENTWISE else each.target or each.opcode
        if fusion := module.fusion_around(each):
            kind = fusion.config.get("fusion_backend_config", {}).get("kind")
            yield f"{kind or fusion.proto.fusion_kind} fusion with {name}"
        elif each.opcode != "fusion":
            yield name
