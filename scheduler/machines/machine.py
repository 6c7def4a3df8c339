"""A machine as the planner and the simulator see it: a few rates and sizes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blasgraph.decompose.view import DType
from blasgraph.scheduler.drafts import replace_text
from blasgraph.scheduler.limits import MAX_MACHINE_FILE_BYTES
from blasgraph.scheduler.machines import toml_format
from blasgraph.scheduler.units import GiB

_BUNDLED = Path(__file__).with_name("bundled")


def real_precision(dtype: DType) -> str:
    """The name of the real type that arithmetic on `dtype` runs in."""
    return "float32" if dtype.char in "fF" else "float64"


@dataclass(frozen=True, kw_only=True)
class DeviceModel:
    name: str
    compute_units: int
    memory_gib: float
    link_gb_s: float
    """Between pinned host memory and the device, in each direction."""
    tflops: Mapping[str, float]
    """The rate of a large product, for "float32" and "float64". A precision that is left out is not supported."""
    shares_host_memory: bool = False
    """Ordinary arrays reach it without a staging copy, as on a CPU."""
    int8_tops: float = 0
    """The rate of its int8 matrix units, in 10¹² operations a second. Without them it never uses residues."""

    @property
    def memory(self) -> int:
        return int(self.memory_gib * GiB)

    def rate(self, dtype: DType) -> float:
        """Flops per second; zero if the precision is not supported."""
        return self.tflops.get(real_precision(dtype), 0.0) * 1e12


@dataclass(frozen=True, kw_only=True)
class Machine:
    devices: tuple[DeviceModel, ...]
    host_copy_gb_s: float
    """Staging of unpinned arrays, shared by all devices and both directions."""
    host_link_gb_s: float | None = None
    """The most that all the links together carry, in both directions. None if only each link sets a limit."""
    peer_gb_s: float | None = None
    """At this rate each device sends straight to the others, and receives. None if tiles pass through the host."""
    host_memory_gib: float | None = None
    source: str = ""
    """Where the figures come from, such as "measured" or "data sheet"."""

    def __post_init__(self) -> None:
        for name, rate in ("host_link_gb_s", self.host_link_gb_s), ("peer_gb_s", self.peer_gb_s):
            if rate is not None and not rate > 0:
                raise ValueError(f"{name} must be a positive number, or None to do without it, not {rate!r}")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Machine":
        """Read a machine file. A wrong one raises ValueError, naming the key."""
        with Path(path).open("rb") as file:
            content = file.read(MAX_MACHINE_FILE_BYTES + 1)
        try:
            if len(content) > MAX_MACHINE_FILE_BYTES:
                raise ValueError(f"a machine file may hold {MAX_MACHINE_FILE_BYTES} bytes at most")
            settings, devices = toml_format.parse(content)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
        return cls(devices=tuple(DeviceModel(**device) for device in devices), **settings)

    @classmethod
    def bundled(cls, name: str) -> "Machine":
        """One of the machines that come with blasgraph."""
        if name.lower() not in cls.bundled_names():
            raise ValueError(f"there is no bundled machine {name!r}; choose from {', '.join(cls.bundled_names())}")
        return cls.load(_BUNDLED / f"{name.lower()}.toml")

    @staticmethod
    def bundled_names() -> list[str]:
        return sorted(path.stem for path in _BUNDLED.glob("*.toml"))

    def save(self, path: str | os.PathLike[str]) -> None:
        settings = {key: value for key, value in vars(self).items() if key != "devices" and value is not None}
        text = toml_format.render(settings, [_table_of(device) for device in self.devices])
        replace_text(Path(path), text)


def _table_of(device: DeviceModel) -> toml_format.Table:
    return {key: value for key, value in vars(device).items() if key != "int8_tops" or value}
