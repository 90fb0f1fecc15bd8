"""The fixture's compile of one module, which all that a test asks of that module shares."""

from collections.abc import Generator
from typing import Any

from ... import _platforms
from ..._api import SINKS
from ..._client import Client
from ..._compile import jobs, resumable
from ..._compile.resumable import Reply, StageQuery
from ..._request.settings import Settings
from .._jax import lowering, partitioning
from .._jax.lowering import Lowered
from .._jax.modules import JaxModule, written

__tracebackhide__ = True


class SharedCompile:
    """Its worker waits between calls. Once closed, it starts again if it is asked again."""

    def __init__(self, module: JaxModule, given: Settings) -> None:
        self.module, self.compile = module, module.resolved(given)
        self.platform = _platforms.of(self.compile)
        self.identity = (self.compile.digest(), lowering.fingerprint(module.lowered.module))
        self._conversation: Generator[Any, Any, None] | None = None
        # That which the worker was given. It keeps the rules of custom_partitioning alive.
        self.lowered = module.lowered

    def get(self, want: StageQuery) -> Reply:
        return self.module.compiled(self.compile, lambda lowered: self._get(want, lowered))

    def _get(self, want: StageQuery, lowered: Lowered) -> Reply:
        Client(self.compile).check(want.request)
        try:
            reply = partitioning.answered(self._conversation, want) if self._conversation else None
            if reply is None:
                self.lowered = lowered
                client = Client(written(self.compile, lowered), SINKS)
                self._conversation = client.converse(resumable.serve, want)
                reply = partitioning.answered(self._conversation)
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
        compile_ = self.compile.replace(stable_syntax=True, stop_after="spmd-partitioning")

        def attempt(lowered: Lowered) -> bytes:
            client = Client(written(compile_, lowered).with_flags(*printing))
            return bytes(partitioning.answered(client.converse(jobs.compile_sections))[0].text)

        return self.module.compiled(compile_, attempt)

    def close(self) -> None:
        if self._conversation:
            self._conversation.close()
        self._conversation = None
