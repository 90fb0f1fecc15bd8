"""XLA's own hlo-opt binary: finding one, and telling what a test needs that it lacks.

What it takes is in xla/hlo/tools/hlo_opt/opt_main.cc and xla/tools/hlo_opt/.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._base.errors import Error, SetupError, UsageError
from ..._base.files import DATA_FOLDER
from ..._input import source
from ..._request.options import OPTIONS, SPECIFICATION_FLAG, name_of
from .._model import LitFile

# Written by scripts/survey_hlo_opt.py.
SURVEY = DATA_FOLDER / "upstream_hlo_opt.json"

_LOGGING = ("logtostderr", "alsologtostderr", "minloglevel", "v", "vmodule")  # These are absl's.
_FORMATS = ("hlo", "txt", "pb", "pbtxt", "textproto", "stablehlo", "mhlo")
_GPUS = ("gpu", "cuda", "rocm")
_PLATFORMS = ("transforms", "cpu", *_GPUS)
_NEED_NO_DEVICE = {"passes", "emit-proto", "list-passes", "list-stages"}


class UpstreamTool(NamedTuple):
    """What a build of the binary offers. Both tables are by platform."""

    path: str
    options: Collection[str]
    stages: Mapping[str, Collection[str]]
    passes: Mapping[str, Collection[str]]

    def lacks(self, commands: Iterable[list[str]], file: LitFile, xla_flags: str) -> list[str]:
        """What of ours a test with these commands needs."""
        found = []
        if re.search(r"hlo-opt: (error|warning)", file.text):
            found.append("checks a message of hlo-lit's")
        for words in _with_inner_commands(commands):
            if "hlo-lit" in words:
                found.append(" ".join(["calls", *words[words.index("hlo-lit") :][:2]]))
            elif "hlo-opt" in words:
                names_a_gpu = SPECIFICATION_FLAG in " ".join([xla_flags, *words])
                found += self._lacks_for(words[words.index("hlo-opt") + 1 :], file, names_a_gpu)
        return [*dict.fromkeys(found)]

    def _lacks_for(self, words: Sequence[str], file: LitFile, names_a_gpu: bool) -> Iterator[str]:
        given = {name_of(each): each.partition("=")[2] for each in words if each.startswith("--")}
        ours = [each for each in given if each in OPTIONS and each not in self.options]
        yield from (f"needs --{each}" for each in ours)
        platform = given.get("platform", "transforms").lower()
        if ours:
            return
        if platform not in self.stages:
            yield f"needs --platform={platform}, which this build lacks"
            return
        needs_a_device = _NEED_NO_DEVICE.isdisjoint(given)
        if needs_a_device and "platform" not in given:
            yield "names no --platform, and XLA's default one compiles nothing"
        elif needs_a_device and platform in _GPUS and not names_a_gpu:
            yield f"rests on hlo-lit's default GPU, and not on --{SPECIFICATION_FLAG}"
        elif given.get("stage", "hlo") not in self.stages[platform]:
            yield f"needs --stage={given['stage']}"
        passes = given.get("passes", "")
        if re.search(r"[(){}@*\s]", passes) and passes != "{}":  # That is for xargs to fill in.
            yield "needs more than a list of names in --passes"
        elif passes != "{}":
            absent = (e for e in passes.split(",") if e and e not in self.passes[platform])
            yield from (f"needs the pass {each}" for each in absent)
        if not any(each.startswith("list-") for each in given):
            yield from _lacks_for_input([e for e in words if not e.startswith("--")], given, file)


def _lacks_for_input(inputs: list[str], given: Mapping[str, str], file: LitFile) -> Iterator[str]:
    """XLA's goes by a file's suffix, and ours by its contents."""
    if not inputs:
        yield "reads stdin without naming it as '-'"
    elif not given.get("format"):
        is_mlir = inputs[0].endswith(".hlo") and _is_mlir(file)
        if is_mlir or inputs[0].rpartition(".")[2] not in _FORMATS:
            yield "has hlo-lit tell its input's format, with no --format"


def _is_mlir(file: LitFile) -> bool:
    with contextlib.suppress(Error):
        data = file.sections()[0].text.encode(errors="replace")
        return source.sections(data, "")[0].format == "stablehlo"
    return False


def _with_inner_commands(commands: Iterable[list[str]]) -> Iterator[list[str]]:
    """Also those that a shell is given as one word."""
    for words in commands:
        yield words
        scripts = words[words.index("-c") + 1 :][:1] if "-c" in words else []
        for part in (part for script in scripts for part in re.split(r"[|;&\n]", script)):
            with contextlib.suppress(ValueError):
                yield shlex.split(part)


def in_source() -> UpstreamTool:
    """As XLA's source has it, with every platform built."""
    facts = json.loads(SURVEY.read_bytes())

    def by_platform(table: Mapping[str, list[str]]) -> dict[str, list[str]]:
        return {name: table["gpu" if name in _GPUS else name] for name in _PLATFORMS}

    options = (*facts["options"], *_LOGGING)
    return UpstreamTool("", options, by_platform(facts["stages"]), by_platform(facts["passes"]))


def find(folders: Sequence[str]) -> UpstreamTool | None:
    """The first in these folders, as it describes itself."""
    for folder in (each for each in folders if not os.path.exists(each)):
        raise UsageError(f"--path {folder} does not exist; give the folder of XLA's hlo-opt")
    for path in paths_in(folders):
        stages = {name: _answer(path, name, "--list-stages") for name in _PLATFORMS}
        if not (stages := {name: each for name, each in stages.items() if each}):
            raise SetupError(
                f"{path} does not answer --list-stages as XLA's hlo-opt does; run it to see why"
            )
        passes = {name: _answer(path, name, "--list-passes") for name in stages}
        return UpstreamTool(path, in_source().options, stages, passes)
    return None


def paths_in(folders: Sequence[str]) -> list[str]:
    """Each hlo-opt that is not ours. A file stands for itself."""
    paths = (os.path.join(each, "hlo-opt") if os.path.isdir(each) else each for each in folders)
    # A link that a clean has broken counts too, and is refused when it is run.
    there = (each for each in paths if os.path.lexists(each) and not os.path.isdir(each))
    return [os.path.abspath(each) for each in there if not _is_ours(each)]


def _is_ours(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as program:
        return b"from hlo_lit._main import" in program.read(4096)
    return False


def _answer(path: str, platform: str, question: str) -> list[str]:
    try:
        command = [path, f"--platform={platform}", question]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{path} does not run ({error}); build it again") from None
    return [] if done.returncode else os.fsdecode(done.stdout).replace(",", " ").split()
