"""Makes a lone computation a fusion, as XLA's tools for its emitters' tests do (test_lib.cc)."""

from .model import Module

# What chooses and tunes an emitter, and so means something only on a fusion.
_OF_A_FUSION = ("fusion_backend_config", "native_emitter_backend_config", "fusion_config")


def wrap_entry(module: Module) -> bool:
    """Change its proto, unless its entry has a fusion. Says whether it did."""
    old, proto = module.entry, module.proto
    if any(each.opcode == "fusion" for each in old.instructions):
        return False
    names = {*module.named, *(each.name for each in module.computations)}

    def unused(name: str) -> str:
        while name in names:
            name += "_"
        names.add(name)
        return name

    id_ = 1 + max(each.proto.id for each in module.computations)
    new = proto.computations.add(name=unused("generated_main"), id=id_)
    # An instruction's id has that of its computation in its high half.
    first = max(id_ << 32, *(each.proto.id + 1 for each in module.instructions()))
    for each in old.parameters():
        parameter = new.instructions.add()
        parameter.CopyFrom(each.proto)
        parameter.name, parameter.id = unused(f"{each.name}_outer"), first + each.parameter_number
    operands, root = [each.id for each in new.instructions], old.root
    new.root_id = first + len(operands)
    fusion = new.instructions.add(name=unused("fusion"), opcode="fusion", id=new.root_id)
    fusion.operand_ids[:], fusion.called_computation_ids[:] = operands, [old.proto.id]
    fusion.shape.CopyFrom(root.proto.shape)
    fusion.fusion_kind = "kCustom" if "fusion_backend_config" in root.config else "kLoop"
    if not root.config.keys().isdisjoint(_OF_A_FUSION):
        fusion.backend_config = root.backend_config.encode()
    new.program_shape.CopyFrom(old.proto.program_shape)
    proto.entry_computation_name, proto.entry_computation_id = new.name, id_
    proto.ClearField("schedule")
    return True
