import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Built programs are kept from run to run, apart from the user's own cache and tuning results.
os.environ.setdefault("BLASGRAPH_CACHE_DIR", str(Path(tempfile.gettempdir(), "blasgraph-tests")))

from tests import rig

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"devices: {', '.join(f'{device.name} ({device.max_compute_units} units)' for device in rig.devices(4))}"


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
