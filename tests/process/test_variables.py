"""No environment variable reaches the compiler, but for a few harmless ones."""

import json
import sys

import pytest
from helpers import output_of

CONVOLUTION = """
ENTRY main {
  image = f16[2,8,12,12] parameter(0)
  filter = f16[16,8,3,3] parameter(1)
  ROOT y = f16[2,16,10,10] convolution(image, filter), window={size=3x3}, dim_labels=bf01_oi01->bf01
}
"""


@pytest.mark.parametrize("way", ["fork", "new Python", "warm parent"])
def test_worker_sees_only_harmless_variables(run, tmp_path, way):
    (tmp_path / "look.py").write_text(
        "import subprocess\n"
        "def variables(_session):\n"
        "    return subprocess.check_output('/usr/bin/env', text=True).splitlines()\n"
    )
    program = f"""if True:
        import json, look
        from hlo_lit._client import Client, Compile
        print(json.dumps(Client(Compile("cpu"), fork={way == "fork"}).run(look.variables)))
    """
    hidden = ("TF_USE_ROCM_NHWC", "NCCL_NTHREADS", "CUDA_HOME", "NPROC", "XLA_FLAGS", "NEW_ONE")
    env = {**dict.fromkeys((*hidden, "OPENBLAS_NUM_THREADS"), "1"), "PYTHONPATH": tmp_path}
    env["HLO_LIT_WARM"] = int(way != "new Python")
    seen = json.loads(output_of(run(sys.executable, "-c", program, env=env)))
    assert {each.partition("=")[0] for each in seen}.isdisjoint(hidden)
    assert {"OPENBLAS_NUM_THREADS=1", "PATH="} <= set(seen)


@pytest.mark.rocm
def test_variable_that_would_change_a_layout_does_not(hlo_opt):
    plain = output_of(hlo_opt("--target=mi300", stdin=CONVOLUTION))
    env = {"TF_USE_ROCM_NHWC": "1"}
    assert output_of(hlo_opt("--target=mi300", stdin=CONVOLUTION, env=env)) == plain
