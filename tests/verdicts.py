"""Runs of small modules, in workers that start from a warm parent."""

from pathlib import Path

from hlo_lit._base.section import Section
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._process import warm
from hlo_lit.tools._invoke.running import ModuleRun

MODULES = Path(__file__).parent / "execute/modules"


def entry(body, callees="", header=""):
    return f"HloModule m{header}\n{callees}\nENTRY main {{\n{body}\n}}"


def judged(module, *flags, after=None, **request):
    """`module` is a path or text. `after` stands for what some pass has made of it."""
    warm.want()
    given = str(module) if isinstance(module, Path) else Section("m", "hlo", module.encode())
    midway = after and Section("after", "hlo", after.encode())
    return ModuleRun(given, list(flags), RunRequest(midway=midway, **request))
