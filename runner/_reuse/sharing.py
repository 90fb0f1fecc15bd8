"""Answers several requests with one compile, and keeps each answer for whoever will ask."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from .._base.errors import Error
from .._compile import jobs, together
from .._compile.trace import StageOutput
from .._request.compile import Compile
from .._request.request import Request
from . import results, store
from .exchange import JobStep, Sinks
from .results import Recollection

_in_vain: set[str] = set()  # The groups whose shared compile has served nobody.


def prepare(
    compile_: Compile,
    others: Iterable[Request],
    build: Callable[[Compile], str],
    run: Callable[[Sequence[Request], Sinks], list[list[StageOutput]]],
) -> None:
    """A failure or a warning may concern only some of them. Each then gets its own compile."""
    own, requests = compile_.request, [compile_.request]
    for other in others:
        if other not in requests and all(together.can_share(each, other) for each in requests):
            requests.append(other)
    if len(requests) < 2 or compile_.timeout or not results.is_repeatable(compile_):
        return
    earlier = {
        each: Recollection(compile_._replace(request=each), jobs.compile_sections, (), build)
        for each in requests
    }
    if earlier[own].is_there() or (group := min(e.key(()) for e in earlier.values())) in _in_vain:
        return
    said: list[object] = []
    with store.alone_with(group):
        missing = [each for each in requests if not earlier[each].is_there()]
        if own not in missing or len(missing) < 2:
            return
        _in_vain.add(group)
        with contextlib.suppress(Error):
            found = run(missing, Sinks(said.append, said.append, said.append))
            if not said:
                _in_vain.discard(group)
                for request, outputs in zip(missing, found, strict=True):
                    earlier[request].keep_ahead(JobStep(outputs, True, (), True))
