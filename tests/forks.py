"""Runs hlo-opt as lit does: its server is spared the start-up of Python and XLA."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

from helpers import TIME_LIMIT

from hlo_lit._base.entry import HLO_OPT
from hlo_lit._process import commands

TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}


def fork_hlo_opt(arguments, stdin, environment, cwd):
    """What subprocess.run would give. The streams are pipes here too."""
    arguments = [os.fsdecode(each) for each in arguments]
    (their_in, our_in), (our_out, their_out), (our_err, their_err) = (os.pipe() for _ in range(3))
    streams = (their_in, their_out, their_err)
    folder = cwd and os.path.abspath(cwd)
    process = commands.start(HLO_OPT, arguments, streams, environment, folder)
    for each in streams:
        os.close(each)
    with ThreadPoolExecutor(3) as pool:
        fed = pool.submit(_write, our_in, stdin)
        outputs = [pool.submit(_read, each) for each in (our_out, our_err)]
        try:
            if wait(outputs, TIME_LIMIT).not_done:
                raise subprocess.TimeoutExpired(["hlo-opt", *arguments], TIME_LIMIT)
        except BaseException:
            process.send_signal(signal.SIGKILL)
            raise
    fed.result()
    stdout, stderr = (each.result() for each in outputs)
    return subprocess.CompletedProcess(["hlo-opt", *arguments], process.wait(), stdout, stderr)


def _write(descriptor, text):
    # A command need not read its input.
    with contextlib.suppress(BrokenPipeError), open(descriptor, "w", **TEXT) as pipe:
        pipe.write(text)


def _read(descriptor):
    with open(descriptor, **TEXT) as pipe:
        return pipe.read()
