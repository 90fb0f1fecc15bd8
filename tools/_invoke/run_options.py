"""The options that choose a run's arguments and tolerance, for `run` and for --wrong-result."""

import argparse
import math
from collections.abc import Iterator

from hlo_lit._base.errors import UsageError
from hlo_lit._execute import run_request
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._request.settings import Settings

from .._cli.options import argument_type

PASSES_ONLY = "--stage=hlo"  # It stands among the flags for hlo-opt.

_tolerance = argument_type(float, "a number from 0", lambda text: 0 <= float(text) < math.inf)
_seed = argument_type(int, "a whole number below 2^32", lambda t: t.isdecimal() and int(t) < 2**32)


def add_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--seed", type=_seed, default=0, metavar="N", help="of the arguments; 0 by default")
    add(
        "--values",
        choices=[*run_request.RANGES, *run_request.EDGES],
        help="the kind of arguments; by default a range that gives finite results, then the edges",
    )
    add(
        "--argument",
        type=_parameter_value,
        action="append",
        default=[],
        metavar="N=VALUES",
        help="fill parameter N with numbers, as in 1=3,1,2, or from a .npy file; may be repeated",
    )
    add("--rtol", type=_tolerance, metavar="R", help="floats agree within A + R * |reference|")
    add("--atol", type=_tolerance, metavar="A", help="by default each has a bound of its own")


def request_of(options: argparse.Namespace) -> RunRequest:
    given = dict(options.argument)
    return RunRequest(options.seed, options.values, given, rtol=options.rtol, atol=options.atol)


def staged(request: RunRequest, given: Settings) -> RunRequest:
    """With what the flags for hlo-opt ask of it."""
    if (stage := given.options.get("stage")) not in (None, "hlo"):
        raise UsageError(f"a run has no --stage={stage}; drop it, or pass {PASSES_ONLY}")
    return request._replace(passes_only=bool(stage))


def words(request: RunRequest) -> Iterator[str]:
    """The options that make this request, less those at their defaults."""
    chosen: dict[str, object] = {"seed": request.seed or None, "values": request.values}
    chosen |= {"rtol": request.rtol, "atol": request.atol}
    yield from (f"--{name}={value}" for name, value in chosen.items() if value is not None)
    yield from (f"--argument={number}={value}" for number, value in request.given.items())
    if request.ptx:
        yield f"--ptx={request.ptx.name}"
    if request.passes_only:
        yield PASSES_ONLY


def _parameter_value(text: str) -> tuple[int, str]:
    number, _, value = text.partition("=")
    if not number.isdecimal() or not value:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 0=1.5, 1=3,1,2 or 2=ids.npy")
    return int(number), value
