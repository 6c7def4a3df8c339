import subprocess
import sys
from pathlib import Path

from tests import rig


def suite(line):
    command = [sys.executable, rig.ROOT / "benchmarks" / "suite.py", *line.split()]
    return subprocess.check_output(command, encoding="utf-8")


def test_saved_results_become_tables_and_plots(shell):
    suite("new prediction --shrink 128 --repeats 1 -o results.jsonl")
    tables = suite("--report results.jsonl --plots plots")
    assert "| gemm float64 128 new |" in tables
    assert "| trsm 148 pinned | simulated" in tables
    assert [path.name for path in Path("plots").iterdir()] == ["new.svg"]


def test_sweeps_check_every_result(shell):
    """The suite fails if one of our results is wrong."""
    printed = suite("sweeps --shrink 512 --repeats 1 -o results.jsonl")
    assert "wrong" not in printed
    assert "failed" not in printed
    tables = suite("--report results.jsonl")
    assert "| gemm float64 64 chained |" in tables
    assert "| gemm float64 64x7x64 resident trans_a |" in tables
