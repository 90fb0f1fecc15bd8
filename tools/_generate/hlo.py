"""Checks for a module of HLO."""

import re
from collections.abc import Iterator

from hlo_lit._hlo.hlo_text import parse
from hlo_lit._hlo.model import CALLS, CONTROL, PROVENANCE, Computation, Instruction, Module

from .pattern import ANYTHING, LINE_END, LINE_START, Check, Variables, check, regex

_NAME = "[^ ]+"
_VALUE_END = regex(",|$")

# What says where code came from, or is a number that XLA hands out.
_NOISE = {*PROVENANCE, "backend_config", "channel_id", "frontend_attributes"}

# What an opcode and its shapes leave open about what is computed, or how.
_SIGNIFICANT = {
    *CALLS,
    CONTROL,
    "algorithm",
    "batch_group_count",
    "buffer_donor",
    "custom_call_target",
    "dim_labels",
    "dimensions",
    "direction",
    "dynamic_slice_sizes",
    "exponent_bits",
    "feature_group_count",
    "fft_type",
    "index",
    "input_output_alias",
    "iota_dimension",
    "is_stable",
    "k",
    "kind",
    "largest",
    "mantissa_bits",
    "num_partitions",
    "padding",
    "replica_count",
    "replica_groups",
    "slice",
    "slice_sizes",
    "source_target_pairs",
    "window",
}

# The few entries of a backend config that say what will run.
_SIGNIFICANT_CONFIG = re.compile(
    r'"kind":"__\w+"|"epilogue":"\w+"|"activation_mode":"\w+"|"known_trip_count":\{"n":"\d+"'
)

# A key with a plain value, a list of those, or the opening of a message that says what kind it is.
_CONFIG_ENTRY = re.compile(
    r'"\w+":(?:"(?:[^"\\]|\\.)*+"|true|false|-?\d[-+.\de]*|\[[^][{}]*\]|(?<=_config":)\{)'
)
# Each release adds fields, which XLA prints at their defaults. Estimates and blobs are no choices.
_UNCHOSEN = re.compile(
    r'"\w+":(false|"?0"?|""|\[\]|"\w+_(INVALID|UNSPECIFIED|UNSET)"|".{200,}")'
    r'|"\w*(cycles|_us|cost)":.*'
)

_ROLES = {"calls": "CALLEE", "to_apply": "APPLIED", "body": "BODY", "condition": "CONDITION"}


def checks(output: str, full: bool) -> list[Check]:
    module = parse(output)
    writer = _CheckWriter(module, full)
    header = writer.attributes(module.attributes, Variables(), f"HloModule {module.name}")
    found = [check("-LABEL", f"HloModule {module.name},")]
    # A label cannot say where the line ends.
    if rest := header.removeprefix(f"HloModule {module.name}").removeprefix(", "):
        found += [] if rest == _VALUE_END else [check("-SAME", rest.removeprefix(ANYTHING))]
    for computation in module.computations:
        found += writer.computation(computation)
    return found


def _choices(instruction: Instruction) -> list[str]:
    """The entries of a JSON backend config that are not at their default."""
    config = instruction.attributes.get("backend_config", "")
    if not config.startswith('{"') or [*instruction.attributes][-1] != "backend_config":
        return []
    chosen = sorted(each for each in _CONFIG_ENTRY.findall(config) if not _UNCHOSEN.fullmatch(each))
    return [each + regex("[],}]") * each[-1].isdigit() for each in chosen]


def _is_pinned(attribute: str, full: bool) -> bool:
    if full:
        return attribute not in _NOISE
    return attribute in _SIGNIFICANT or attribute.endswith("_dims")


class _CheckWriter:
    def __init__(self, module: Module, full: bool) -> None:
        self._full = full
        self._computations = Variables()
        self._roles = {
            name: "FUSED" if each.opcode == "fusion" else _ROLES.get(key, "CALLEE")
            for each in module.instructions()
            for key in each.attributes.keys() & CALLS
            for name in each.names_in(key)
        }
        # --xla_dump_hlo_as_long_text=false prints names without their sign.
        self._sign = "%" * ("%" in module.entry.root.text.partition(" = ")[0])

    def computation(self, computation: Computation) -> Iterator[Check]:
        if computation.is_entry:
            yield check("-LABEL", f"{LINE_START}ENTRY")
        else:
            role = self._roles.get(computation.name, "UNCALLED")
            name = self._computations.define(computation.name, role, "[^ }]+")
            yield check("", f"{LINE_START}{self._sign}{name} {'(' if self._sign else '{'}")
        values = Variables()
        used = {
            name.partition("#")[0]
            for each in computation.instructions
            for name in (*each.operands, *each.names_in(CONTROL))
        }
        for each in computation.instructions:
            chosen = _choices(each) if self._full else []
            if chosen:
                each.attributes["backend_config"] = ""
            yield check("-NEXT", self._instruction(each, values, each.name in used))
            if chosen:
                # Releases print them in different orders. A match on a later line would leave too
                # few lines for the checks that follow.
                yield from (check("-DAG", entry) for entry in chosen)
                yield check("-SAME", ANYTHING)
        yield check("-NEXT", f"{regex('^[}]')}{computation.trailer}")

    def _instruction(self, instruction: Instruction, values: Variables, is_used: bool) -> str:
        stem = "P" if instruction.opcode == "parameter" else instruction.opcode.upper()
        name = regex(_NAME)
        if is_used:
            name = values.define(instruction.name, stem.replace("-", "_"), _NAME)
        # The shape and operands as printed, with the comments that XLA puts among them.
        head = instruction.text.partition(" = ")[2]
        shape, _, rest = head.partition(f" {instruction.opcode}(")
        pieces = []
        for operand in instruction.operands:
            found = re.search(rf"(?<![\w.=-]){re.escape(operand)}(?=[,)])", rest)
            assert found
            # Without --stable-syntax, a tuple's element may be written as name#0.
            source, *index = operand.partition("#")
            pieces += [rest[: found.start()], self._named(source, values), *index]
            rest = rest[found.end() :]
        inside = "".join(pieces) or instruction.literal
        line = f"{'ROOT ' * instruction.is_root}{self._sign}{name} = {shape} {instruction.opcode}"
        return self.attributes(instruction.attributes, values, f"{line}({inside})")

    def attributes(self, attributes: dict[str, str], values: Variables, line: str) -> str:
        """The line with those attributes that the level pins."""
        skipped = False
        for key, value in attributes.items():
            # How a mesh names and splits its axes is the partitioner's own affair.
            if not _is_pinned(key, self._full) or (value.startswith("mesh[") and not self._full):
                entries = _SIGNIFICANT_CONFIG.findall(value) if key == "backend_config" else []
                line = _bounded(line) if not skipped else line
                line += ANYTHING.join(["", *entries, ""]) if entries else ""
                skipped = True
                continue
            if key in CALLS or key == CONTROL:
                scope = values if key == CONTROL else self._computations
                value = re.sub(r"[\w.-]+", lambda name: self._named(name[0], scope), value)  # noqa: B023
            line += f"{ANYTHING * (not line.endswith(ANYTHING))} " if skipped else ", "
            line += f"{key}={value}" if value else key
            skipped = False
        if skipped:
            return line
        return line + LINE_END if self._full else _bounded(line)

    @staticmethod
    def _named(name: str, scope: Variables) -> str:
        # In a schedule that is out of date, a name can stand before its definition.
        return scope.use(name) if name in scope else regex(_NAME)


def _bounded(line: str) -> str:
    """So that index=1 does not match index=12."""
    return line if line.endswith((")", "}", "]", '"')) else line + _VALUE_END
