"""Which GPU plugins a compile needs, named as in REQUIRES: cuda, cuda12 and rocm."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit._base.errors import Error
from hlo_lit._base.files import read_text
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._request.pipeline import Pipeline
from hlo_lit._resolve.layers import platform_for

from . import opt


def of_compile(compile_: Compile) -> frozenset[str]:
    return _of(platforms.of(compile_), compile_.request.passes)


def of_command(words: Sequence[str], variables: Mapping[str, str] = os.environ) -> frozenset[str]:
    """For a call of hlo-opt that has not run, so that its files may not exist yet."""
    options: dict[str, Any] = {}
    flags: list[str] = []
    for word in words:
        # A test may give a wrong option on purpose, and a script's words may be anything.
        with contextlib.suppress(Error):
            given = settings.parse([word])
            options |= given.options
            flags += given.flags
            if path := given.options.get("passes-file"):
                options["passes"] = Pipeline.parse(read_text(path, ""))
    try:
        platform = platform_for(settings.Settings(options, flags), variables)
    except Error:
        return frozenset()
    return _of(platform, options.get("passes"))


def of_script(script: str) -> frozenset[str]:
    """Those that a shell script names. Its other commands may be anything, so they need none."""
    commands = re.split(r"[|;&\n()`]", re.sub(r"""\\\n|['"]""", "", script))
    naming = re.compile(r"--platform=|--stage=(ptx|sass)|hlo-(opt|lit)\b.*--(target|passes)=")
    return frozenset().union(*(of_command(e.split()) for e in commands if naming.search(e)))


def _of(platform: platforms.Platform, passes: Pipeline | None) -> frozenset[str]:
    """A pass that jaxlib lacks is sought in the CUDA plugin."""
    names = passes._names() if passes else set()
    if not platform.maker and names and names - opt.jaxlibs_passes(_builds.in_environment()):
        platform = platforms.CUDA
    return frozenset(name for name, each in platforms.EXTRAS.items() if each is platform)
