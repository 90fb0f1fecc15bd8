"""Measures what our own reading of a large module costs, before XLA parses it.

    python benchmarks/measure_clean_up.py [MEGABYTES...]

The module is like a dump: every instruction has a layout, a sharding and two strings.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from hlo_lit._hlo import syntax
from hlo_lit._input import source
from hlo_lit._resolve import folders

_LINE = (
    b"  %%add.%d = f32[64,512]{1,0} add(%%x, %%x), sharding={devices=[2,1]<=[2]}, "
    b'metadata={op_name="jit(step)/layer/add" source_file="model.py" stack_frame_id=7}\n'
)


def _measure(megabytes: int) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"HloModule m\nENTRY main {\n  %x = f32[64,512]{1,0} parameter(0)\n")
        file.writelines(_LINE % each for each in range(megabytes * 10**6 // (len(_LINE) + 4)))
        file.write(b"}\n")
        file.flush()
        start = time.process_time()
        (section,) = source.sections(folders.read(file.name), file.name, "hlo", split=False)
    syntax.review(syntax.without_tpu_layouts(section, print), print)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{megabytes} MB: {seconds:.1f} s of CPU time, at most {peak / 10**6:.0f} MB of memory"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(*pool.map(_measure, map(int, sys.argv[1:] or ["20", "200"])), sep="\n")
