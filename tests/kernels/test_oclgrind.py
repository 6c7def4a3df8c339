"""Runs every kernel but the tensor family's in the Oclgrind simulator, which reports races and stray accesses."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.int8.forms import PORTABLE
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.products.families import recipes
from blasgraph.kernels.residues.family import ResidueFamily
from tests.kernels.factor.test_householder import check_panel
from tests.kernels.factor.test_lu import check_getrf
from tests.kernels.products.test_products import check_product
from tests.kernels.rig import ResidueRig, Rig
from tests.kernels.test_eigen import check_blocks, check_bulges, check_merge


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
@pytest.mark.parametrize(
    ("family", "dtype"), [("local-memory", "float32"), ("vector", "complex128"), ("residue", "complex64")]
)
def test_oclgrind_reports_nothing(family, dtype, tmp_path):
    command = [
        "oclgrind",
        "--data-races",
        "--uniform-writes",
        sys.executable,
        "-m",
        "tests.kernels.test_oclgrind",
        family,
        dtype,
    ]
    environment = {**os.environ, "BLASGRAPH_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parents[2])
    assert (run.returncode, run.stdout, run.stderr) == (0, "Oclgrind\n", "")


def exercise(rig: Rig) -> None:
    kernels, queue = rig.kernels, rig.queue
    a, b = rig.input(rig.values(35, 35), structure="hermitian"), rig.input(rig.values(35, 33), "F")
    c = rig.output(rig.values(35, 33), "aligned")
    rig.multiply(1, a.block, b.block, 1, c.block)
    rig.assert_close(c, a.value @ b.value + c.value, 100)

    a, c = rig.input(rig.values(2, 1030)), rig.output(rig.values(2, 2), structure="hermitian", lower=False)
    rig.multiply(1, a.block, a.block.transposed()._replace(conjugated=True), 0, c.block)
    rig.assert_close(c, a.value @ a.value.T.conj(), 10_000)

    size = kernels.footprint.recipe.leaf + 3
    a = rig.input(rig.values(size, size) / size + np.eye(size), structure="triangular", lower=False)
    b = rig.output(rig.values(size, 2))
    rig.triangular("trmm", 1, a.block, b.block)
    rig.triangular("trsm", 1, a.block, b.block)
    rig.assert_close(b, b.value, 100)

    y = rig.output(rig.values(35, 35))
    rig.run(kernels.scale(1, y.block.transposed(), 0, y.block._replace(structure="triangular", unit=True)))
    for x in (y.block, y.block.transposed()):
        for operation in "norm", "argmin":
            rig.run(rig.reduce(operation, x, False, rig.output(np.ones((35, 1)), dtype=np.int64).block, None))
        indices, c = rig.input([[34], [-35], [35], [-99]], dtype=np.int64), rig.output(np.ones((4, 35)))
        rig.run(kernels.take(rig.dtype, x, indices.block, 0, 35, c.block, None))
        rig.run(kernels.map((("input", (0,), rig.dtype), ("negative", (0,), rig.dtype)), [x], [], x))
    if not kernels.footprint.recipe.packing:
        for shape in (140, 3), (34, 33):  # on a GPU, several groups; and one that makes all passes
            check_panel(rig, rig.values(*shape))
        check_getrf(rig, 270, 3, "C")
        check_getrf(rig, 19, 20, "F")
        check_bulges(rig, 20, 4)  # on a GPU, a launch for each wave
        if rig.dtype.kind == "f":
            check_blocks(rig, rig.values(6, 2), 4)
            check_merge(rig, 12)
    queue.finish()


def exercise_residues(rig: ResidueRig) -> None:
    """The guard accepts the upper block, and refuses the lower one."""
    values = rig.values(130, 5)
    values[-1, 1:] *= 1e-20
    a, b = rig.input(values), rig.input(rig.values(5, 3) * (np.arange(5)[:, None] > 0), "F")
    check_product(rig, 1, a, b, 1, rig.output(rig.values(130, 3)))
    assert rig.accepted == 128 * 3 * 5


def main(family: str, dtype: np.dtype) -> None:
    (platform,) = (platform for platform in cl.get_platforms() if platform.name == "Oclgrind")
    print(platform.name)
    context = cl.Context(platform.get_devices())
    compiler = Compiler(context, context.devices[0], dtype)
    if family == "residue":
        kernels = ResidueFamily(compiler, recipes(compiler.device, dtype, "local-memory")[-1], PORTABLE)
        exercise_residues(ResidueRig(cl.CommandQueue(context), kernels, dtype))
        return
    recipe = recipes(compiler.device, dtype, family)[0]
    for variant in (recipe, replace(recipe, family="direct", packing=None)):
        kernels = Kernels(compiler, variant, always_packs=True)
        exercise(Rig(cl.CommandQueue(context), kernels, dtype))


if __name__ == "__main__":
    main(sys.argv[1], np.dtype(sys.argv[2]))
