import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Built programs are kept from run to run, apart from the user's own cache and tuning results.
os.environ.setdefault("BLASGRAPH_CACHE_DIR", str(Path(tempfile.gettempdir(), "blasgraph-tests")))
# The workers already fill the cores, and the idle threads of NumPy's BLAS spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.runtime.jobs import failures
from tests.support import fake_cuda_driver, rig

# A shell starts a background job with Ctrl-C ignored, and the tests that send it would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"devices: {', '.join(f'{device.name} ({device.max_compute_units} units)' for device in rig.devices(4))}"


def pytest_sessionfinish():
    failures.never_seen.clear()  # some tests leave failures unseen on purpose


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Turns `gpu_cases` into `gpu`, before `-m` selects."""
    for item in items:
        samples = [mark.kwargs.items() for mark in item.iter_markers("gpu_cases")]
        if any(all(item.callspec.params[name] in values for name, values in sample) for sample in samples):
            item.add_marker("gpu")


@pytest.fixture(scope="session", autouse=True)
def shared_programs():
    with pytest.MonkeyPatch.context() as monkeypatch:
        rig.share_programs(monkeypatch)
        yield


@pytest.fixture
def poisoned():
    """Buffers start out full of NaN, so that a missing copy cannot pass on an earlier job's data."""
    with rig.poisoned_buffers():
        yield


@pytest.fixture
def jittery(poisoned):
    """Copies are delayed at random, which shakes out missing dependencies."""
    with rig.delayed_copies():
        yield


@pytest.fixture
def no_forced_family(monkeypatch):
    """For tests that count commands or bytes: a forced family packs even tiny factors."""
    monkeypatch.delenv("BLASGRAPH_FAMILY", raising=False)


@pytest.fixture
def cuda(request, monkeypatch):
    """Each device of a scheduler is taken for another NVIDIA GPU, which a fake CUDA driver serves."""
    if not hasattr(os, "memfd_create"):
        pytest.skip("the fake driver's memory is Linux's")
    if "way" not in request.fixturenames:
        monkeypatch.setenv("BLASGRAPH_EXCHANGE", "direct")  # the tests' tiles are too small to gain by it
    with fake_cuda_driver.installed(monkeypatch) as driver:
        yield driver


@pytest.fixture(params=["relay", "one context", "peer copies"])
def way(request, monkeypatch):
    """Settings for `rig.scheduler` that make it exchange this way. The rings hold less than one small tile."""
    monkeypatch.setattr(hardware, "EXCHANGE_RING_BYTES", 256)
    monkeypatch.setenv("BLASGRAPH_EXCHANGE", "relay" if request.param == "relay" else "direct")
    if request.param == "peer copies":
        request.getfixturevalue("cuda")
    return {"one_context": request.param == "one context"}
