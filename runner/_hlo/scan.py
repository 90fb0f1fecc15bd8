"""What a plain compile must know of a printed module, found without making the model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import lexing

_DEFINITION = r"(?m)^ +(?:ROOT )?%?([\w.-]+) = "
_CUDNN_FUSION = '"kind":"__cudnn$fusion"'


class Header(NamedTuple):
    name: str
    attributes: dict[str, str]

    @property
    def is_scheduled(self) -> bool:
        return self.attributes.get("is_scheduled") == "true"

    @property
    def is_from_jax(self) -> bool:
        """JAX names its modules after jit or pmap, and leaves no other sure mark."""
        return self.name.startswith(("jit_", "pmap_"))

    @property
    def counts_devices(self) -> bool:
        return "num_partitions" in self.attributes or "replica_count" in self.attributes

    @property
    def settles_propagation(self) -> bool:
        """Whether it says which shardings the partitioner may choose."""
        return any(each.startswith("allow_spmd_") for each in self.attributes)

    @property
    def has_shardy_meshes(self) -> bool:
        return "xla.sdy.meshes" in lexing.strings(self.attributes.get("frontend_attributes", ""))


class CustomCall(NamedTuple):
    target: bytes
    attributes: dict[str, str]

    @property
    def is_typed(self) -> bool:
        return self.attributes.get("api_version") == "API_VERSION_TYPED_FFI"

    @property
    def is_batched(self) -> bool:
        return "num_batch_dims" in lexing.strings(self.attributes.get("frontend_attributes", ""))

    def setting(self, name: str) -> str | None:
        """From a backend_config that is an MLIR dictionary, as it is written there."""
        config = lexing.unquoted(self.attributes.get("backend_config", ""))
        return lexing.attributes(lexing.items(config)).get(name)


def header(text: bytes) -> Header:
    first = text[: text.find(b"\n\n")].decode(errors="replace")
    name, *rest = lexing.pieces(first.removeprefix("HloModule "))[0]
    return Header(name, lexing.attributes(rest))


def entry_name(text: bytes) -> bytes:
    """As it is printed."""
    return text[text.find(b"\nENTRY ") :].split(maxsplit=2)[1]


def has_a_partitioned_entry(text: bytes) -> bool:
    """By the suffix that the partitioner gives it."""
    return b"\nENTRY " in text and bool(re.search(rb"_spmd(\.\d+)?$", entry_name(text)))


def may_span_devices(text: bytes) -> bool:
    """False if the model would show neither a sharding over several devices nor a partitioner."""
    return any(each in text for each in (b"devices=[", b"mesh[", b"xla.sdy.", b"_spmd"))


def custom_calls(printed: bytes) -> list[CustomCall]:
    if b" custom-call" not in printed:
        return []
    text, calls = printed.decode(errors="replace"), []
    for _, operands in places_of(text, "custom-call(?:-start)?"):
        attributes = lexing.attributes(lexing.pieces(text, operands)[0][1:])
        target = lexing.unquoted(attributes.get("custom_call_target", ""))
        calls.append(CustomCall(target.encode(), attributes))
    return calls


def has_cudnn_fusion(printed: bytes) -> bool:
    if _CUDNN_FUSION.encode() not in printed:
        return False
    text = printed.decode(errors="replace")
    fusions = (lexing.pieces(text, operands)[0][1:] for _, operands in places_of(text, "fusion"))
    configs = (lexing.attributes(each).get("backend_config", "") for each in fusions)
    return any(_CUDNN_FUSION in each for each in configs)


def places_of(text: str, opcodes: str) -> Iterator[tuple[int, int]]:
    """Where each instruction starts whose opcode matches the pattern, and where its operands do."""
    for found in re.finditer(rf" (?:{opcodes})\(", text):
        start = text.rfind("\n", 0, found.start()) + 1
        # Only a string could hold the same words, and no name or shape has a quote.
        if re.fullmatch(rf"{_DEFINITION}[^\"']*", text[start : found.start()]):
            yield start, found.end() - 1


def definitions(text: str) -> Iterator[tuple[str, int]]:
    """The name of each instruction, and where its shape starts."""
    return ((each[1], each.end()) for each in re.finditer(_DEFINITION, text))
