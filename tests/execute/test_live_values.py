"""No two live values may share memory."""

from importlib import metadata

import pytest
from compiles import compile_of
from helpers import REPORTS
from packaging.version import Version
from verdicts import entry, judged

from hlo_lit._client import Client
from hlo_lit._execute.gpu.live_values import LiveValues
from hlo_lit._execute.thunks import ProgramFault

CALLEES = """
body { s = f32[4] parameter(0)
  inner = f32[4] negate(s)
  ROOT next = f32[4] abs(inner) }
condition { s = f32[4] parameter(0)
  ROOT more = pred[] constant(false) }
left { l = f32[4] parameter(0)
  ROOT kept = f32[4] negate(l) }
right { r = f32[4] parameter(0)
  aside = f32[4] negate(r)
  ROOT other = f32[4] abs(aside) }
later { q = f32[4] parameter(0)
  ROOT sent = f32[4] negate(q) }
"""
BODY = """
  p = f32[4] parameter(0)
  choice = pred[] constant(true)
  long = f32[4] negate(p)
  short = f32[4] abs(p)
  first = f32[4] add(short, short)
  loop = f32[4] while(first), body=body, condition=condition
  branch = f32[4] conditional(choice, loop, loop), true_computation=left, false_computation=right
  start = ((f32[4]), f32[4]) async-start(branch), calls=later
  meanwhile = f32[4] negate(long)
  done = f32[4] async-done(start)
  ROOT sum = f32[4] add(done, meanwhile)
"""
# These share a buffer in any assignment.
ALIASED = {"next": "first", "other": "kept"}


def overlaps(session, plans):
    """For each plan, which puts values at offsets of others' buffers, the message or None."""
    module = session.schemas.model(session.load(session.compile.sections[0]).serialize())
    numbers, found = {name: at for at, name in enumerate(module.named)}, []
    for plan in plans:
        assignment = session.schemas.new("xla.BufferAssignmentProto")
        for number in numbers.values():
            assignment.buffer_allocations.add(index=number)
        for name, number in numbers.items():
            place = {"instruction_id": module.named[name].proto.id}
            assignment.logical_buffers.add(id=number, defined_at=place)
            host, offset = plan.get(name, (ALIASED.get(name, name), 0))
            assigned = assignment.buffer_allocations[numbers[host]].assigned
            assigned.add(logical_buffer_id=number, offset=offset, size=16)
        try:
            found.append(LiveValues(module, assignment).check())
        except ProgramFault as fault:
            found.append(str(fault))
    return found


def test_only_values_that_are_live_together_may_not_share():
    cases = [
        ({}, None),
        ({"meanwhile": ("short", 0)}, None),
        ({"meanwhile": ("long", 0)}, None),
        ({"short": ("long", 16)}, None),
        ({"short": ("long", 12)}, "long and short overlap in bytes 12 to 16"),
        ({"meanwhile": ("long", 4)}, "long and meanwhile overlap in bytes 4 to 16"),
        ({"inner": ("long", 0)}, "long and inner"),
        ({"aside": ("long", 0)}, "long and aside"),
        ({"meanwhile": ("kept", 0)}, "branch and meanwhile"),
        ({"meanwhile": ("sent", 0)}, "sent and meanwhile"),
        ({"sum": ("p", 0)}, "p and sum"),
    ]
    text = entry(BODY, CALLEES, ", is_scheduled=true").encode()
    found = Client(compile_of(text, "--platform=cpu")).run(overlaps, [plan for plan, _ in cases])
    for (plan, wanted), said in zip(cases, found, strict=True):
        assert said is None if wanted is None else f"the live values {wanted}" in said, plan


@pytest.mark.cuda
def test_two_outputs_of_a_fusion_in_one_buffer_are_named():
    if Version(metadata.version("jaxlib")) > Version("0.12.2"):
        pytest.skip("a later release may have mended it")
    failure = judged(REPORTS / "halo-pieces-4gpu.mlir", "--target=a100_pcie_80").failure()
    fusion = "loop_dynamic_update_slice_slice_fusion"
    assert failure.signature == "wrong result from buffer assignment"
    assert f"{fusion}{{0}} and {fusion}{{2}} overlap in bytes" in failure.message


@pytest.mark.cuda
def test_a_search_can_ask_for_the_passes_alone(hlo_lit):
    flags = ["--", "--target=a100_pcie_80", "--stage=hlo"]
    report = REPORTS / "halo-pieces-4gpu.mlir"
    done = hlo_lit("blame", report, "--wrong-result", "--values=signed", *flags)
    assert "is good as it stands" in done.stderr and done.stderr.endswith(" --stage=hlo\n")
