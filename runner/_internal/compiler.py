"""Requests, platforms, input, and the client that compiles."""

from .. import _platforms as platforms
from .. import _selftest as selftest
from .._api import Compiler
from .._client import Client, Sinks
from .._compile import captured, explanations, pass_jobs
from .._compile.explanations import Contributor
from .._compile.journal import Recording, Step, Writer
from .._compile.journal import read as read_journal
from .._compile.recording import record as record_job
from .._execute import run_job, run_request
from .._execute.run_request import RunRequest
from .._input import source, syntax
from .._platforms.platform import Tool
from .._process import isolation, resident, warm
from .._request import budget, command_line, debug_flags
from .._request.options import (
    AUTO_LAYOUT_FLAG,
    OPTIONS,
    SPECIFICATION_FLAG,
    Role,
    having,
    name_of,
    role_of,
    without,
)
from .._request.setup import Setup
from ..hlo_opt import answer, from_dump, read_sections, setup_for
from ..native import features
from ..native.symbols import SYMBOLS
