"""Dask arrays as operands: their checks, and cuts that suit all their chunks."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
from dask.base import is_dask_collection

from blasgraph.decompose.cuts import Lengths
from blasgraph.frontend.operands import as_operand, check_dimensions
from blasgraph.frontend.sources import Placeholder


def as_dask_array(name: str, value: Any) -> da.Array:
    if not is_dask_collection(value):
        as_operand(name, value)  # before Dask's conversion drops a mask
    array: da.Array = da.asarray(value)  # type: ignore[no-untyped-call]
    if any(math.isnan(length) for length in array.shape):
        raise ValueError(f"{name} has chunks of unknown size; pass {name}.compute_chunk_sizes()")
    check_dimensions(name, tuple(map(int, array.chunksize if array.ndim in (1, 2) else array.shape)))
    as_operand(name, array._meta)  # an empty array of the chunks' type
    return array


def placeholder_for(array: da.Array) -> Placeholder:
    """Unlike `blasgraph.placeholder`, of any size: the limit on a side applies to chunks."""
    return Placeholder(array.shape, array.dtype, pinned=False)


def common_cuts(arrays: Iterable[tuple[str, da.Array]]) -> dict[str, Lengths]:
    """Cut each lettered axis wherever a chunk along it ends, so that every block lies within one chunk."""
    edges: defaultdict[str, set[int]] = defaultdict(set)
    for letters, array in arrays:
        for letter, lengths in zip(letters, array.chunks, strict=True):
            edges[letter].update(accumulate(lengths, initial=0))
    return {letter: _lengths_between(sorted(found)) for letter, found in edges.items()}


def _lengths_between(edges: list[int]) -> Lengths:
    return tuple(end - start for start, end in pairwise(edges)) or (0,)
