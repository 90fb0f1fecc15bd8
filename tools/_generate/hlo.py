"""Checks for a module of HLO."""

from collections.abc import Iterator

from hlo_lit._hlo import configs, hlo_text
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

_ROLES = {"calls": "CALLEE", "to_apply": "APPLIED", "body": "BODY", "condition": "CONDITION"}


def checks(module: Module, full: bool) -> list[Check]:
    writer = _CheckWriter(module, full)
    header = writer.attributes(module.attributes, f"HloModule {module.name}")
    found = [check("-LABEL", f"HloModule {module.name},")]
    # A label cannot say where the line ends.
    rest = header.removeprefix(f"HloModule {module.name}").removeprefix(", ")
    if rest not in ("", _VALUE_END):
        found.append(check("-SAME", rest.removeprefix(ANYTHING)))
    for computation in module.computations:
        found += writer.computation(computation)
    return found


def _choices(instruction: Instruction) -> list[str]:
    """A pattern for each entry of its backend config that is not at its default."""
    key, value = next(reversed(instruction.attributes.items()), ("", ""))
    chosen = sorted(configs.choices(value)) if key == "backend_config" else []
    return [each + regex("[],}]") if each[-1].isdigit() else each for each in chosen]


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
        self._sign = "%" if module.entry.root.text.startswith(("%", "ROOT %")) else ""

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
        pattern = instruction.renamed(values.use, self._computations.use)
        if is_used:
            pattern.name = values.define(instruction.name, stem.replace("-", "_"), _NAME)
        return self.attributes(pattern.attributes, hlo_text.printed_head(instruction, pattern))

    def attributes(self, attributes: dict[str, str], line: str) -> str:
        """The line with those attributes that the level pins."""
        skipped = False
        for key, value in attributes.items():
            # How a mesh names and splits its axes is the partitioner's own affair.
            if not _is_pinned(key, self._full) or (value.startswith("mesh[") and not self._full):
                entries = configs.kinds(value) if key == "backend_config" else []
                line = _bounded(line) if not skipped else line
                line += ANYTHING.join(["", *entries, ""]) if entries else ""
                skipped = True
                continue
            line = f"{line.removesuffix(ANYTHING)}{ANYTHING} " if skipped else f"{line}, "
            line += f"{key}={value}" if value else key
            skipped = False
        if skipped:
            return line
        return line + LINE_END if self._full else _bounded(line)


def _bounded(line: str) -> str:
    """So that index=1 does not match index=12."""
    return line if line.endswith((")", "}", "]", '"')) else line + _VALUE_END
