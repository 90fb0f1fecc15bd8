"""The plain members of pass objects, in which their options are kept."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..._base.known_releases import is_within
from ..abi.library import WORD, Library, architecture, read, set_words, word, write
from . import messages, passes
from .schemas import schemas_of
from .stub_compile import LivePass

Value = bool | int | float | str

# As the struct module writes them.
BOOL, INT32, INT64, FLOAT, DOUBLE = "?iqfd"
NAME = "name"


class Member(NamedTuple):
    address: int
    type: str

    def get(self) -> Value:
        value: Value = struct.unpack(self.type, read(self.address, struct.calcsize(self.type)))[0]
        return value

    def set(self, value: Value) -> None:
        write(self.address, struct.pack(self.type, value))

    def is_plausible(self) -> bool:
        return self.type != BOOL or read(self.address, 1) in (b"\0", b"\1")


def laid_out(types: Mapping[str, str], start: int) -> dict[str, Member]:
    """Members that follow one another, as C++ aligns them."""
    members = {}
    for name, type_ in types.items():
        start += -start % struct.calcsize(type_)
        members[name] = Member(start, type_)
        start += struct.calcsize(type_)
    return members


def after_vtable(leaf: LivePass, types: Mapping[str, str]) -> dict[str, Member]:
    """Where a pass that starts with these members would have them. The caller must try them."""
    return laid_out(types, leaf.address + WORD)


def set_slice_fusion_predicate(
    library: Library, leaf: LivePass, accepts: Callable[[bytes], bool]
) -> None:
    """`accepts` is given each instruction as it is printed. The caller must try it."""
    # The vtable and a platform, then an absl::AnyInvocable: two words, a manager and an invoker.
    invoker = leaf.address + 5 * WORD

    def invoke(_state: int, instruction: int, *_: int) -> int:
        return accepts(b"  " + library.call_string("HloInstruction::ToString", instruction) + b"\n")

    set_words(invoker, architecture.callback(invoke, False))


# HloRematerialization::Options (hlo_rematerialization.h) has a std::function between these.
_MODES = {"recompute": BOOL, "compress": BOOL}
_LIMITS = {
    "memory_limit_bytes": INT64,
    "block_size_limit": INT32,
    "block_rematerialization_factor": FLOAT,
    "min_remat_size": INT64,
}
REMATERIALIZATION = _LIMITS | _MODES


def of_rematerialization(library: Library, leaf: LivePass) -> dict[str, Member]:
    """Found by the values that the GPU compiler gives them. Releases differ in what comes first."""
    for modes in range(leaf.address, leaf.address + 8 * WORD, WORD):
        limits = library.past_function(modes + WORD)
        if (read(modes, 2), read(limits + WORD, 16)) == (b"\1\1", struct.pack("ifq", 1, 1, 0)):
            return laid_out(_LIMITS, limits) | laid_out(_MODES, modes)
    raise library.unknown("the layout of rematerialization's options")


class _SimplifierMember(NamedTuple):
    name: str
    default: Value
    varies: bool = False  # Some pipeline gives it another value.
    since: str = ""


# AlgebraicSimplifierOptions (algebraic_simplifier.h) as it was before it became a protocol buffer.
_FIRST_STRUCT, _LAST_STRUCT = "0.10.2", "0.12.0.1"
_STRUCT = [
    _SimplifierMember(*each)
    for each in (
        ("is_layout_sensitive", False, True),
        ("enable_dot_strength_reduction", True, True),
        ("supports_non_canonical_dots", True, True),
        ("enable_dot_to_multiply_rewrite", True),
        ("enable_move_dot_param_to_rhs", False),
        ("enable_conv_simplification", True),
        ("enable_conv_operand_swap", True, True),
        ("enable_conv_add_multiply_reorder", False, True),
        ("enable_scalar_multiply_reduction", False),
        ("enable_floats_are_real", False),
        ("enable_window_reduce_to_reduce_replacement", True),
        ("enable_reduce_of_reshape", True),
        ("enable_negative_padding_replacement", True),
        ("enable_dynamic_update_slice_to_pad_replacement", True, False, "0.11.2"),
        ("enable_sink_broadcast", True),
        ("unconditionally_simplify_reduce_of_transpose_or_reshape", False, True),
        ("very_small_gather_size", 4),
        ("minmax_propagate_nan", True, True),
        ("enable_unconditional_reduce_of_concat_replacement", True, True),
        ("executing_on_cpu", False, True),
        ("use_associative_reordering", False),
        ("associative_reordering_threshold", 2.0),
        ("raise_slice_and_reduce_through_dot", False),
        ("raise_slice_and_reduce_through_dot_threshold", 2.0),
        ("use_convert_constant_folding", False),
        ("disable_dynamic_slice_to_slice_conversion", False),
        ("enable_fast_math", False, True),
        ("enable_broadcast_degenerate_dimension", True),
        ("enable_remove_no_op_reduce_precision", False, True),
        ("enable_onednn_support", False, True),
        ("rewrite_reshape_transpose_as_slice_concatenate", True, True),
        ("run_to_fixed_point", True),
        ("rewrite_no_op_bitcast_convert_to_bitcast", False, True),
        ("enable_conditional_simplification", False, True),
        ("enable_hoist_transpose_of_reshape", False, True),
        ("enable_fold_transpose_into_scatter", False, True),
        ("enable_folding_pad_into_convolution", True, True, "0.11.1"),
    )
]
_TYPES = {bool: BOOL, int: INT64, float: DOUBLE}
_PROTO = "xla.AlgebraicSimplifierOptions"


def simplifier_types(library: Library) -> dict[str, str]:
    if members := _struct_of(library):
        return {each.name: _TYPES[type(each.default)] for each in members}
    blank = schemas_of(library).new(_PROTO)
    types = {each.name: type(getattr(blank, each.name)) for each in blank.DESCRIPTOR.fields}
    return {name: _TYPES[each] for name, each in types.items() if each in _TYPES}


def set_simplifier(
    library: Library, leaf: LivePass, values: Mapping[str, Value], from_defaults: bool
) -> None:
    if members := _struct_of(library):
        _set_struct(library, leaf, members, values, from_defaults)
        return
    message = leaf.address + WORD
    if not _is_simplifier_proto(message):
        raise library.unknown("the layout of the algebraic simplifier")
    current = b"" if from_defaults else messages.serialize(library, message)
    proto = schemas_of(library).parse(_PROTO, current)
    for name, value in values.items():
        setattr(proto, name, value)
    messages.parse_into(library, message, proto.SerializeToString())


def _is_simplifier_proto(address: int) -> bool:
    """Its vtable would lie near that of the pass, in the library's data."""
    near = abs(word(address) - word(address - WORD)) < 2**26
    return near and passes.class_of(address) == "N3xla26AlgebraicSimplifierOptionsE"


def _struct_of(library: Library) -> list[_SimplifierMember]:
    """Empty if the options are a protocol buffer, which describes itself."""
    version = library.build.version
    if any("algebraic_5fsimplifier" in each for each in library.members("descriptor")):
        return []
    # We know the members of releases, and not of the commits between them.
    if ".dev" in version or not is_within(version, _FIRST_STRUCT, _LAST_STRUCT):
        raise library.unknown(
            f"the layout of the simplifier's options, known for releases from {_FIRST_STRUCT},"
        )
    return [each for each in _STRUCT if is_within(version, each.since, "")]


def _set_struct(
    library: Library,
    leaf: LivePass,
    known: Sequence[_SimplifierMember],
    values: Mapping[str, Value],
    from_defaults: bool,
) -> None:
    callbacks = 2 * 4 * WORD  # Two of libstdc++'s std::function, which are empty when zero.
    members = laid_out(simplifier_types(library), leaf.address + WORD + callbacks)
    for name, default, varies, _ in known:
        if not members[name].is_plausible() or not (varies or members[name].get() == default):
            raise library.unknown(f"the place of the algebraic simplifier's {name}")
    if from_defaults:
        write(leaf.address + WORD, bytes(callbacks))
        values = {**{each.name: each.default for each in known}, **values}
    for name, value in values.items():
        members[name].set(value)
