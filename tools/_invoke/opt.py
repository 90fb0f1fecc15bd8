"""Small questions for the compiler that tools share."""

import functools

from hlo_lit._base.errors import Error, UsageError, failure_of
from hlo_lit._base.section import Section
from hlo_lit._client import Client, Outcome, attempt
from hlo_lit._hlo import stablehlo_text
from hlo_lit._input import source
from hlo_lit._request.compile import Compile
from hlo_lit._request.pipeline import Pipeline
from hlo_lit._request.request import Request
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import Input, resolve


def printed(section: Section) -> Outcome:
    """The module as XLA reads it, in full and in the syntax of every release."""
    compile_ = Compile("transforms", sections=(section,), stable_syntax=True)
    return attempt(compile_.with_flags("--xla_dump_large_constants"))


def unconvertible(compile_: Compile) -> str | None:
    """The module for a test, if it is StableHLO of which XLA fails to make valid HLO."""
    if [each.format for each in compile_.sections] != ["stablehlo"]:
        return None
    failure = attempt(compile_.quiet().replace(request=Request(passes=Pipeline()))).failure
    if not failure or failure.kind not in ("crash", "error"):
        return None
    if (text := stablehlo_text.without_provenance(compile_.sections[0].data)) is None:
        raise UsageError(
            f"{compile_.file} fails in the conversion from StableHLO, and a test cannot hold its "
            f"bytecode; give it as text. The failure is: {failure.headline}"
        )
    return text


def with_text(compile_: Compile, text: str) -> Compile:
    """The same compile, of a module that a tool has made."""
    data, split = text.encode(errors="surrogateescape"), compile_.split_input_file
    return compile_.replace(
        sections=tuple(source.sections(data, "module.hlo", None, split)), format=None
    )


def verifier_error(text: str) -> str | None:
    """What XLA's parser or verifier has against a module."""
    try:
        failure = attempt(with_text(Compile("transforms"), text)).failure
    except Error as error:
        failure = failure_of(error)
    return str(failure) if failure else None


@functools.cache
def jaxlibs_passes(release: str | None) -> set[str]:
    """Those that can be run with no GPU plugin."""
    from hlo_lit._compile import pass_jobs  # It brings in protobuf, which most commands spare.

    return Client(Compile("transforms", release=release)).run(pass_jobs.list_passes)


def own_passes(platform: str, release: str | None = None) -> list[str]:
    """The passes of a platform's pipeline, under XLA_FLAGS."""
    given = Settings({"platform": platform, **({"release": release} if release else {})})
    from hlo_lit._compile import pass_jobs

    return Client(resolve(Input(), given)).run(pass_jobs.own_passes)
