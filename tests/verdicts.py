"""Runs of small modules, in workers that start from a warm parent."""

from pathlib import Path

from compiles import compile_of

from hlo_lit._base.section import Section
from hlo_lit._execute.run_request import RunRequest
from hlo_lit.tools._invoke.running import ModuleRun

MODULES = Path(__file__).parent / "execute/modules"


def entry(body, callees="", header=""):
    return f"HloModule m{header}\n{callees}\nENTRY main {{\n{body}\n}}"


def judged(module, *flags, after=None, **request):
    """`module` is a path or text. `after` stands for what some pass has made of it."""
    compile_ = compile_of(
        module if isinstance(module, Path) else module.encode(),
        *flags,
        environment={"HLO_OPT_PLATFORM": "cpu"},
    )
    midway = after and Section("after", "hlo", after.encode())
    return ModuleRun(compile_, RunRequest(midway=midway, **request))
