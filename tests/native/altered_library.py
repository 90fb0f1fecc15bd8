"""Tries a compiler's features with its library altered, and prints the findings as JSON.

altered_library.py COMPILER hide [SYMBOL] | trace | distrust
"""

import contextlib
import functools
import io
import json
import sys
import types

from hlo_lit import Error, _platforms, _selftest
from hlo_lit._platforms import gpu
from hlo_lit._process import isolation
from hlo_lit._request.compile import Compile
from hlo_lit._selftest import probes
from hlo_lit.native import features, symbol_table
from hlo_lit.native.abi.library import Library
from hlo_lit.native.xla.loading import load_library
from hlo_lit.tools.commands import doctor as _doctor

compiler, mode, *hidden = sys.argv[1:]
platform = _platforms.named(compiler)
build = platform.build()
# Workers must inherit the alteration.
run = isolation.run = functools.partial(isolation.run, fork=True)


def hide():
    whole = symbol_table.table(build.library)
    kept = {
        name: entry
        for name, entry in whole.items()
        if not any(name == each or (each == "descriptor" and each in name) for each in hidden)
    }
    symbol_table.table = lambda _: kept
    verdicts, examine = {}, _selftest.examine

    def watched(which):
        found = examine(which)
        verdicts.update(found[1])
        return found

    _selftest.examine = watched
    try:
        doctor = _doctor._compiler(platform)
    except Error as error:
        doctor = str(error)
    if not verdicts:
        # The self-test did not start, so each feature is asked for as a user would.
        verdicts = {name: [probe(name), ""] for name in features.of(compiler)}
    return {"doctor": doctor, "verdicts": verdicts}


def probe(name, job=None, faults=()):
    """What the job gives, or the error."""

    def plain(worker):
        probes.PROBES[name].run(
            probes.Bench(Compile(compiler, TARGET, build=build._replace(faults=faults)), worker)
        )

    try:
        job = functools.partial(job, plain) if job else plain
        return run(job, timeout=300).value
    except Error as error:
        return f"{type(error).__name__}: {error}"


def trace():
    # As on a first run, when no target's specification is in the cache.
    gpu.cache = types.SimpleNamespace(remember=lambda _library, _question, compute: compute())

    def touched(plain, worker):
        names, entry = set(), Library._entry

        def recorded(self, name):
            names.add("descriptor" if name.startswith("descriptor ") else name)
            return entry(self, name)

        Library._entry = recorded
        load_library(build)
        plain(worker)
        return sorted(names)

    return {name: probe(name, touched) for name in features.of(compiler)}


def distrust():
    return {name: probe(name, faults=((name, "it went wrong"),)) for name in features.of(compiler)}


TARGET = platform.self_test_target
with contextlib.redirect_stdout(io.StringIO()):
    findings = {"hide": hide, "trace": trace, "distrust": distrust}[mode]()
print(json.dumps(findings))
