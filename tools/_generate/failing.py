"""The header of a test whose module does not compile yet."""

from hlo_lit._base.errors import CompileError, UsageError
from hlo_lit._base.failure import Failure

from .._harness.suites import Suite
from .._text import directives
from .commands import RunLinePlan

NOTE = "// This module should compile. Once a release mends it, bound the XFAIL and add checks."


def run_lines(plan: RunLinePlan) -> list[str]:
    if len(plan.chips) > 1 or len(plan.stages) > 1:
        raise UsageError("--failing pins one failure; name one target and one stage")
    return list(plan.header("failing"))


def expectation(suite: Suite, input_: str) -> list[str]:
    """The lines that make a test of this one failure, and of no other."""
    trial = suite.run(suite.tests[0])
    if trial.verdict == "PASS":
        raise UsageError(f"{input_} compiles; drop --failing, or name a later --stage")
    if trial.verdict == "TIMEOUT":
        raise UsageError(f"{input_} outlasts a test's time limit; pass -- --timeout=SECONDS")
    failure = trial.failure() or Failure("refusal", trial.output.strip())
    if failure.kind == "refusal":
        raise CompileError(str(failure))
    return ["// XFAIL: *", f"// XFAIL-REASON: {directives.reason(failure)}"]
