"""Where plans take residues, on modelled machines."""

from dataclasses import replace

import numpy as np
import pytest

import blasgraph as bg
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.recipe import Packing, Recipe, Tiling
from blasgraph.kernels.residues.layout import ResidueFootprint
from blasgraph.scheduler.planning.cost.residues import RESIDUES
from blasgraph.scheduler.units import GiB
from tests.kernels.rig import scratch_bytes, work_of
from tests.support import rig
from tests.support.reference import PRECISIONS

H200 = bg.Machine.bundled("h200")


@pytest.fixture(autouse=True)
def _no_variable(monkeypatch):
    monkeypatch.delenv("BLASGRAPH_ARITHMETIC", raising=False)


def simulated(m, n=None, k=None, machine=H200, routine="gemm", **settings):
    n, k = n or m, k or m
    a, b, out = (bg.placeholder(shape, "float64", pinned=True) for shape in ((m, k), (k, n), (m, n)))
    flags = {} if routine == "gemm" else {"uplo": "lower"}
    return bg.plan(getattr(bg.lazy, routine)(a, b, out=out, **flags), machine, **settings).simulate()


@pytest.mark.parametrize("routine", ["gemm", "symm", "trsm", "trmm"])
def test_large_calls_gain_by_residues(routine):
    auto, native = (simulated(32768, routine=routine, arithmetic=choice) for choice in ("auto", "native"))
    assert auto.residue_share > 0.7
    assert native.residue_share == 0
    assert max(auto.plan.bounds.ideal, auto.plan.bounds.compute) < auto.makespan < 0.9 * native.makespan


@pytest.mark.parametrize("shape", [(2000, 2000, 2000), (30000, 30000, 300), (30000, 64, 30000), (300, 300, 10**6)])
def test_small_and_thin_products_stay_native(shape):
    assert simulated(*shape).residue_share == 0


def test_steps_by_residues_and_their_packing_share_one_queue():
    def queues(arithmetic):
        spans = simulated(32768, arithmetic=arithmetic).spans
        return {span.queue for span in spans if span.kind in ("pack", "gemm")}

    assert len(queues("auto")) == 1
    assert len(queues("native")) == 3


def test_a_device_needs_matrix_units_that_beat_its_native_rate():
    for int8_tops in 0, 700:
        machine = replace(H200, devices=(replace(H200.devices[0], int8_tops=int8_tops),))
        assert simulated(32768, machine=machine).residue_share == 0


@pytest.mark.parametrize(("gib", "share"), [(30, 1), (3, 0)])
def test_their_workspace_counts_against_the_memory_limit(gib, share):
    trace = simulated(32768, memory_limit=gib * GiB)
    assert trace.residue_share == share
    assert trace.peak_memory[0] <= gib * GiB
    assert trace.makespan <= 1.03 * simulated(32768, memory_limit=gib * GiB, arithmetic="native").makespan


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
def test_a_model_needs_as_much_memory_as_the_kernels(dtype):
    tiling = Tiling(128, 128, 32, 8, 8)
    recipe = Recipe("tensor", 256, 128, Packing(64, 64, 32, tiling, tiling))
    native = Footprint(recipe, 2 if dtype.kind == "c" else 1, dtype.itemsize, 132)
    real, typical = ResidueFootprint(native, dtype), RESIDUES.typical_footprint(dtype)
    for side in "left", "right":
        assert typical.packed_bytes(side, 6000, 8000) == pytest.approx(real.packed_bytes(side, 6000, 8000), rel=0.05)
    for kind in "gemm", "syrk", "trsm":
        size = kind, 8000, 8000, 8000
        assert typical.scratch_bytes(work_of(*size, dtype)) == pytest.approx(scratch_bytes(real, *size), rel=0.15)


def test_the_variable_is_the_default_and_the_argument_wins(monkeypatch):
    monkeypatch.setenv("BLASGRAPH_ARITHMETIC", "Native")
    assert simulated(32768).residue_share == 0
    assert simulated(32768, arithmetic="auto").residue_share == 1


def test_an_unknown_arithmetic_is_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="arithmetic must be one of 'auto', 'native', not 'residue'"):
        rig.scheduler(arithmetic="residue")
    monkeypatch.setenv("BLASGRAPH_ARITHMETIC", "fast")
    with pytest.raises(ValueError, match="BLASGRAPH_ARITHMETIC must be"):
        rig.scheduler()


def test_the_int8_rate_is_saved_only_where_there_is_one(tmp_path):
    machine = bg.Machine.bundled("mixed")
    machine.save(tmp_path / "machine.toml")
    assert bg.Machine.load(tmp_path / "machine.toml") == machine
    assert (tmp_path / "machine.toml").read_text().count("int8_tops") == 1


@pytest.mark.usefixtures("no_forced_family")
def test_a_small_job_builds_no_residue_kernels():
    builds = []
    with rig.scheduler(), rig.before(["build"], builds.append):
        bg.gemm(np.ones((600, 600)), np.ones((600, 600)))
    assert len(builds) == 1
