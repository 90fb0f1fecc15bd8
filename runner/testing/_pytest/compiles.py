"""The fixture's compile of one module, which all that a test asks of that module shares."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any

from ... import _platforms
from ..._api import SINKS
from ..._base import installation
from ..._base.errors import CompileError, failure_of
from ..._base.section import Section
from ..._client import Client
from ..._compile import jobs, resumable
from ..._compile.resumable import Reply, StageQuery
from ..._process import warm
from ..._request.settings import Settings
from ..._resolve import Input, resolve
from ...native.xla.partitioner import Question
from .._jax import lowering, partitioning

__tracebackhide__ = True

# Metadata holds the names of the test and its file, which a CHECK line could match.
NO_METADATA = "--xla_dump_disable_metadata"


class SharedCompile:
    """Its worker waits between calls. Once closed, it starts again if it is asked again."""

    def __init__(
        self,
        lowered: lowering.Lowered,
        given: Settings,
        lower_compatibly: Callable[[], lowering.Lowered],
    ) -> None:
        self.lowered, self._lower_compatibly = lowered, lower_compatibly
        # Writing the module takes time, and waits until it is known that no other can be shared.
        compile_ = resolve(
            Input((Section("<module>", "stablehlo", b""),), lowered_for=given.options["platform"]),
            given,
        )
        self.compile = compile_.replace(partitions_custom_calls=True)
        self.platform = _platforms.of(self.compile)
        self.identity = (self.compile.digest(), lowering.fingerprint(lowered.module))
        self._conversation: Generator[Any, Any, None] | None = None

    @functools.cached_property
    def _client(self) -> Client:
        bytecode = lowering.bytecode(self.lowered.module, self.platform.build())
        sections = (Section("<module>", "stablehlo", bytecode),)
        return Client(self.compile.replace(sections=sections), SINKS)

    def get(self, want: StageQuery) -> Reply:
        """A plugin that trails jaxlib may not know an operation that JAX has begun to emit."""
        try:
            return self._get(want)
        except CompileError as error:
            build = self.platform.build()
            if failure_of(error).phase != "reading" or not installation.mismatch(build):
                raise
        self.lowered = self._lower_compatibly()
        del self._client
        reply = self._get(want)
        SINKS.warn(
            f"{build} is too old for an operation that this JAX emits, so the function was "
            "lowered as for an export; install the JAX of that release to see its own compile"
        )
        return reply

    def _get(self, want: StageQuery) -> Reply:
        self._client.check(want.request)
        warm.want()
        try:
            reply = _until_done(self._conversation, want) if self._conversation else None
            if reply is None:
                self._conversation = self._client.converse(resumable.serve, want)
                reply = _until_done(self._conversation, None)
        except BaseException:
            self.close()
            raise
        assert isinstance(reply, Reply)
        if reply.error:
            raise reply.error
        return reply

    def partitioned(self) -> bytes:
        """The module's text once the rules of custom_partitioning have been applied."""
        printing = ("--xla_dump_large_constants", "--xla_dump_disable_metadata=false")
        compile_ = self._client.compile.replace(stable_syntax=True, stop_after="spmd-partitioning")
        conversation = Client(compile_.with_flags(*printing)).converse(jobs.compile_sections)
        with contextlib.closing(conversation):
            return bytes(_until_done(conversation, None)[0].text)

    def close(self) -> None:
        if self._conversation:
            self._conversation.close()
        self._conversation = None


def _until_done(conversation: Generator[Any, Any, Any], first: object) -> Any:
    """The worker's reply, or what its job returns."""
    try:
        said = conversation.send(first)
        while isinstance(said, Question):
            said = conversation.send(partitioning.answer(said))
    except StopIteration as end:
        return end.value
    return said
