"""All that the tools may use of the runner. It is not public, and may change in any release.

This part loads on any host. The others are apart because they take longer to import.
"""

from .._base import cache, files, host, installation, known_releases
from .._base.entry import HLO_LIT, HLO_OPT, Entry
from .._base.errors import (
    BudgetExceeded,
    CheckFailed,
    CompileError,
    CompilerCrash,
    CompilerTimeout,
    Error,
    SetupError,
    UsageError,
    failure_of,
)
from .._base.failure import Failure, Kind, gist, listeners, report_outcome
from .._base.files import DATA_FOLDER, write_whole
from .._base.version import VERSION
