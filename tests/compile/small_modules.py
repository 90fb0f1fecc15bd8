"""Modules whose figures are easy to work out."""

COLLECTIVES = (
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_broadcast",
    "collective_permute",
    "ragged_all_to_all",
    "reduce_scatter",
)
NO_COLLECTIVES = {f"{name}_{what}": 0 for name in COLLECTIVES for what in ("count", "bytes")}


def module(*lines, header="", before=""):
    return f"HloModule m{header}\n{before}\nENTRY main {{\n  " + "\n  ".join(lines) + "\n}\n"


def split(*modules):
    return "// -----\n".join(modules)


DOT = module(
    "a = f32[8,16] parameter(0)",
    "b = f32[16,4] parameter(1)",
    "c = f32[8,4] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
)
