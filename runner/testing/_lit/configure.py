"""Fills in a lit configuration: test format, features, environment and tools."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ... import _builds
from ..._base import cache
from ..._base.entry import Entry
from ..._base.errors import Error, UsageError
from ..._base.version import VERSION
from ..._request.compile import Compile
from ..._request.debug_flags import split_environment
from .._filecheck import finder, split_files
from . import driver, features, launchers, upstream
from .format import HloTest

DEFAULT_TIMEOUT = 120

# lit empties the environment; these must reach hlo-opt.
_PASSED_ON = re.compile(
    "XLA_FLAGS|PYTHONUSERBASE|LANG|LC_ALL|HLO_LIT_WARM|HLO_LIT_RESULT_CACHE"
    # For fetching a release.
    "|(PIP|UV|XDG|SSL)_.*|HOME|NETRC|PYENV_ROOT|(?i:(https?|all|no)_proxy)"
)


def fill_in(config: Any, lit_config: Any, cfg_file: str) -> None:
    root = Path(cfg_file).absolute().parent
    config.name = root.name
    config.suffixes = {".hlo", ".HLO"}
    config.excludes = {"Inputs"}
    config.test_source_root = str(root)
    # lit and our pytest plugin never look for tests in a folder of this name.
    config.test_exec_root = str(root / "Output")
    if config.maxIndividualTestTime is None:
        config.maxIndividualTestTime = DEFAULT_TIMEOUT
    config.environment.update({k: v for k, v in os.environ.items() if _PASSED_ON.fullmatch(k)})
    config.environment[cache.VARIABLE] = str(cache.directory())
    if path := os.environ.get("PYTHONPATH"):
        # Tests run in another folder, and must find the wheels that the header names.
        folders = map(os.path.abspath, path.split(os.pathsep))
        config.environment["PYTHONPATH"] = os.pathsep.join(folders)
    driver.install()

    try:
        if _dumps_to_stdout(os.environ.get("XLA_FLAGS", "")):
            raise UsageError(
                "XLA_FLAGS sends dumps to stdout, where checks match them; name a folder"
            )
        release = _builds.chosen(lit_config.params.get("release"), "--param release")
        release = release or _builds.in_environment()
        if (binary := upstream.find(lit_config.path)) and (release or lit_config.update_tests):
            other = "a release" if release else "an update of checks"
            raise UsageError(f"--path has XLA's hlo-opt, and {other} needs ours; drop one")
        survey = features.survey_of(binary) if binary else features.survey(release)
        filecheck = finder.find_filecheck(lit_config.path)
        commands = launchers.commands(filecheck)
        commands["FileCheck"] = Entry.of(split_files.main).command()
        if binary:
            commands["hlo-opt"] = [binary.path]
        tools = launchers.install(root / "Output", commands)
    except Error as error:
        lit_config.fatal(str(error))
    config.environment["PATH"] = os.pathsep.join([str(tools), config.environment["PATH"]])
    # Each test puts its own file here.
    config.environment["HLO_LIT_SECTIONS"] = json.dumps([filecheck.command, os.devnull])
    if survey.release:
        config.environment[_builds.VARIABLE] = survey.release
    config.available_features |= survey.present | (
        {"llvm-filecheck"} if filecheck.is_llvm else set()
    )
    config.test_format = HloTest(survey, filecheck.command, binary)

    installed = ", ".join(f"{name} {version}" for name, version in survey.versions.items())
    if binary:
        installed = f"XLA's hlo-opt at {binary.path}"
    elif lit_config.path:
        lit_config.warning("--path has no hlo-opt of XLA's, so the tests use hlo-lit's")
    config.hlo_lit_header = [
        f"hlo-lit {VERSION}: {installed}, {filecheck.description}",
        f"XLA_FLAGS: {os.environ.get('XLA_FLAGS') or '(not set)'}",
        *([f"Release: {survey.release}"] if survey.release else []),
        *survey.notes,
        *([] if filecheck.is_llvm else [finder.WEAKER_VERDICTS]),
    ]
    for line in config.hlo_lit_header:
        lit_config.note(line)


def _dumps_to_stdout(xla_flags: str) -> bool:
    try:
        return Compile(flags=tuple(split_environment(xla_flags))).value_of("xla_dump_to") == "-"
    except UsageError:
        return False  # Each compile refuses such flags.
