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
    assert "| trsm 128 pinned | simulated" in tables
    assert [path.name for path in Path("plots").iterdir()] == ["new.svg"]
