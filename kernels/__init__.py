"""OpenCL sources and their launchers."""

from blasgraph.kernels.block import Block, Packed, Side, Structure
from blasgraph.kernels.cache import cache_directory, write_atomically
from blasgraph.kernels.errors import is_memory_shortage
from blasgraph.kernels.families import suitable_families
from blasgraph.kernels.footprint import Footprint
from blasgraph.kernels.launch import BufferParameter, Launch, PreparedLaunches, ScalarParameter
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.loading import load_kernels
from blasgraph.kernels.programs import KernelError
from blasgraph.kernels.tuner import TuningResult, tune

__all__ = [
    "Block",
    "BufferParameter",
    "Footprint",
    "KernelError",
    "Kernels",
    "Launch",
    "Packed",
    "PreparedLaunches",
    "ScalarParameter",
    "Side",
    "Structure",
    "TuningResult",
    "cache_directory",
    "is_memory_shortage",
    "load_kernels",
    "suitable_families",
    "tune",
    "write_atomically",
]
