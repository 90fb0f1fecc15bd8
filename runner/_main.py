"""The installed hlo-opt. It loads on any host, so that the others can be refused in words."""

import gc
import os
import signal
import sys
from typing import NoReturn

from ._base.errors import SetupError
from ._base.host import require_supported


def hlo_opt() -> NoReturn:
    try:
        require_supported()
    except SetupError as error:
        sys.exit(f"hlo-opt: error: {error}")
    # Collecting during the imports, and tearing Python down, take longer than a small compile.
    gc.disable()
    # Ctrl-C during the imports would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from .hlo_opt import run

    gc.freeze()
    gc.enable()
    try:
        run()
    except SystemExit as end:
        # It has flushed all that it wrote.
        os._exit(int(end.code or 0))
