"""Split GPU optimization into three pipelines, and look at the module between fusion rounds."""

from pathlib import Path

from hlo_lit import Compiler, Pipeline

module = Path(__file__).with_name("softmax.hlo").read_text()
compiler = Compiler("gpu", target="h100_sxm")

# XLA's own pipeline for this module, cut where it starts and stops fusing.
steps = compiler.pipeline(module).steps
cut = next(i for i, step in enumerate(steps) if getattr(step, "name", "") == "fusion")
pre_fusion = Pipeline(*steps[:cut], name="pre-fusion")
post_fusion = Pipeline(*steps[cut + 1 :], name="post-fusion")

fusion = Pipeline("priority-fusion", name="fusion")
fusion.add("multi_output_fusion", when=lambda c: c.compute_capability >= (8, 0))
fusion.add("dce")

module = compiler.run(pre_fusion, module)
for number in range(1, 6):
    changes = [report.name for report in compiler.dry_run(fusion, module) if report.diff]
    if not changes:
        break
    module = compiler.run(fusion, module)
    print(f"round {number}: {', '.join(changes)} left {module.count(' fusion(')} fusions")

module = compiler.run(post_fusion, module)
print(f"in the end: {module.count(' fusion(')} fusions")
