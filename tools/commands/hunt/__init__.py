"""hlo-lit hunt: looks for faults in XLA that nobody has reported, and writes a test for each."""

import argparse
import hashlib
import json
import math
import os
import shlex
from pathlib import Path
from typing import Any

from hlo_lit import _platforms as platforms
from hlo_lit import _selftest as selftest
from hlo_lit._base.errors import SetupError, UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._base.version import VERSION

from ..._cli.messages import trying_to, warn
from ..._cli.options import add_jobs, add_json, add_output, add_release, argument_type, positive
from ..._harness import suites
from ..._invoke import opt
from . import jobs, plans, seeds
from .campaign import Campaign, HuntSettings
from .plans import HuntedPlatform
from .state import HuntState
from .steering import Steering

_INTERRUPTED = 130
_MINUTES = 10

_minutes = argument_type(float, "a number of minutes above 0", lambda t: 0 < float(t) < math.inf)
_seed = argument_type(int, "a whole number", str.isdecimal)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    help_ = "modules, tests or folders to mutate; the faults that they mark are not written again"
    add("seeds", nargs="*", type=Path, metavar="SEEDS", help=help_)
    add_output(parser, "FOLDER", "for the finds")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--minutes", type=_minutes, metavar="N", help=f"{_MINUTES} by default")
    length("--modules", type=positive, metavar="N", help="stop after this many modules instead")
    add("--seed", type=_seed, default=0, metavar="S", help="of the random choices; 0 by default")
    add("--platform", choices=("cpu", "cuda"), help="only this one; by default both")
    help_ = "also find figures that are much worse than on this release of jaxlib"
    add_release(parser, "against", help_)
    add_json(parser)
    add_jobs(parser)


def run(options: argparse.Namespace) -> int:
    if os.environ.get("XLA_FLAGS"):
        raise UsageError("XLA_FLAGS is set, and a hunt chooses its own flags; unset it")
    seeds.files_in(options.seeds)
    machines = _machines(options.platform)
    other = options.against
    for each in machines if other else ():
        selftest.require_sound(platforms.named(each.platform), other)
    folder = Path(options.output)
    with trying_to(f"write to {folder}", "choose another -o"):
        _make_suite(folder)
        modules = seeds.modules(options.seeds, options.jobs)
        known = seeds.known_faults([*options.seeds, folder], options.jobs)
        state_file = folder / f".hunt-{options.seed}-{_digest(options, machines, modules)}.json"
        state = HuntState.load(state_file)
        passes = {name for each in machines for name in opt.own_passes(each.platform)}
        seconds = math.inf if options.modules else 60 * (options.minutes or _MINUTES)
        limits = seconds, options.modules or math.inf
        settings = HuntSettings(folder, state_file, options.seed, options.jobs, *limits, other)
        campaign = Campaign(
            settings, state, Steering(state.memory, machines, passes, modules), known
        )
        try:
            campaign.run()
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
    report = _report(state, campaign.found, passes)
    print(json.dumps(report, indent=2) if options.json else _text(report, folder))
    return _INTERRUPTED if interrupted else 0


def _machines(wanted: str | None) -> list[HuntedPlatform]:
    found = []
    for name in [wanted] if wanted else ["cpu", "cuda"]:
        try:
            found.append(plans.machine(name))
        except SetupError as error:
            if name == (wanted or "cpu"):
                raise
            warn(f"only the CPU is hunted on: {error}")
    return found


def _make_suite(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not suites.is_in_a_suite(folder / "find.hlo"):
        write_whole(folder / "lit.cfg.py", suites.CONFIG.encode())


def _digest(options: argparse.Namespace, machines: list[HuntedPlatform], modules: list[str]) -> str:
    """Of all but the seed that decides what a hunt tries. Only the same hunt is resumed."""
    used, releases = [platforms.named(each.platform) for each in machines], (None, options.against)
    builds = [each.build(release).digest for each in used for release in releases]
    facts = VERSION, builds, machines, modules
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]


def _report(state: HuntState, found: list[dict[str, Any]], passes: set[str]) -> dict[str, Any]:
    return {
        "modules": state.tried,
        "seconds": round(state.seconds, 1),
        "verdicts": state.verdicts,
        "reasons": dict(sorted(state.reasons.items(), key=lambda each: -each[1])),
        "passes_reached": state.memory.reached(),
        "passes_not_reached": sorted(passes - state.memory.changes.keys()),
        "emitters_reached": state.memory.reached(jobs.EMITTER),
        "ptx_instructions_reached": state.memory.reached(jobs.PTX),
        "grouped": state.grouped,
        "unconfirmed": state.unconfirmed,
        "suspects_left": len(state.suspects),
        "found": found,
    }


def _text(report: dict[str, Any], folder: Path) -> str:
    verdicts = ", ".join(f"{name} {count:,}" for name, count in sorted(report["verdicts"].items()))
    lines = [f"{each['test']}\n  {each['fault']}" for each in report["found"]]
    lines.append(
        f"{report['modules']:,} modules in {report['seconds']:,.0f} s ({verdicts}). "
        f"{len(report['passes_reached'])} passes changed one. New faults: {len(report['found'])}."
    )
    if report["found"]:
        lines.append(f"To see them: lit -v {shlex.quote(str(folder))}")
    left = f", with {report['suspects_left']} suspects left" if report["suspects_left"] else ""
    return "\n".join([*lines, f"The same command goes on from here{left}."])
