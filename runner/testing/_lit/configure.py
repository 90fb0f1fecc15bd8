"""Fills in a lit configuration: test format, features, environment and tools."""

import os
from pathlib import Path
from typing import Any

from .. import _cache
from .._entry import Entry
from .._errors import Error
from .._version import VERSION
from . import _driver, _features, _filecheck, _sections, _tools
from ._format import HloTest

DEFAULT_TIMEOUT = 120

# lit empties the environment; these must reach hlo-opt.
_PASSED_ON = ("XLA_FLAGS", "PYTHONUSERBASE", "LANG", "LC_ALL", "HLO_LIT_WARM")


def fill_in(config: Any, lit_config: Any, cfg_file: str) -> None:
    root = Path(cfg_file).absolute().parent
    config.name = root.name
    config.suffixes = {".hlo", ".HLO"}
    config.excludes = {"Inputs", ".venv", "venv"}
    config.test_source_root = str(root)
    # lit and our pytest plugin never look for tests in a folder of this name.
    config.test_exec_root = str(root / "Output")
    if config.maxIndividualTestTime is None:
        config.maxIndividualTestTime = DEFAULT_TIMEOUT
    config.environment.update({name: os.environ[name] for name in _PASSED_ON if name in os.environ})
    config.environment["HLO_LIT_CACHE_DIR"] = str(_cache.directory().absolute())
    if path := os.environ.get("PYTHONPATH"):
        # Tests run in another folder, and must find the wheels that the header names.
        folders = map(os.path.abspath, path.split(os.pathsep))
        config.environment["PYTHONPATH"] = os.pathsep.join(folders)
    _driver.install()

    try:
        versions, present, missing, notes = _features.survey()
        filecheck = _filecheck.find_filecheck()
        tools = _tools.install(root / "Output", _tools.commands(filecheck))
        by_section = {"FileCheck": Entry.of(_sections.main).command()}
        section_tools = _tools.install(root / "Output", by_section)
    except Error as error:
        lit_config.fatal(str(error))
    config.environment["PATH"] = os.pathsep.join([str(tools), config.environment["PATH"]])
    config.available_features |= _features.fixed(present, llvm_filecheck=filecheck.is_llvm)
    config.test_format = HloTest(versions, missing, filecheck.command, section_tools)

    installed = ", ".join(f"{name} {version}" for name, version in versions.items())
    config.hlo_lit_header = [
        f"hlo-lit {VERSION}: {installed}, {filecheck.description}",
        f"XLA_FLAGS: {os.environ.get('XLA_FLAGS') or '(not set)'}",
        *notes,
        *([] if filecheck.is_llvm else [_filecheck.WEAKER_VERDICTS]),
    ]
    for line in config.hlo_lit_header:
        lit_config.note(line)
