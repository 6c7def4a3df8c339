"""The moduli and slices of products on int8 units. The kernels compute with them, and the planner counts them."""

from typing import Any

import numpy as np

_FOR_REALS = 256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193
"""Pairwise coprime, and each as large as a byte allows."""

_FOR_COMPLEX = 241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97, 89
"""These are also odd, and -1 has a square root modulo each. So a complex product takes only two real ones."""

_COUNTS = {"f": range(8, 10), "d": range(14, 17), "F": range(9, 11), "D": range(15, 18)}


def moduli_of(dtype: np.dtype[Any]) -> tuple[int, ...]:
    """All that a product may use. One that needs fewer takes the first."""
    return (_FOR_COMPLEX if dtype.kind == "c" else _FOR_REALS)[: moduli_counts(dtype)[-1]]


def moduli_counts(dtype: np.dtype[Any]) -> range:
    """How many of the moduli a product may use.

    With the fewest, normally distributed factors come out about as accurately as from native arithmetic.
    Each further one divides the error by 10 to 15, and serves rows in which a few large terms stand out.
    """
    return _COUNTS[dtype.char]


def fewest_products(dtype: np.dtype[Any]) -> int:
    """The int8 products of residues that one product takes, each of the same shape as itself."""
    return moduli_counts(dtype)[0] * (2 if dtype.kind == "c" else 1)


def fewest_moduli(dtype: np.dtype[Any], precise: bool) -> int:
    """A precise step has to match LAPACK's short sums. Single precision already does."""
    return moduli_counts(dtype)[1 if precise and dtype.char in "dD" else 0]


def guard_stride(dtype: np.dtype[Any], terms: int) -> int:
    """The accuracy guard sums one term of |A||B| in this many. It needs only a lower bound, which any part gives.

    Single precision passes the guard with so much to spare that 4096 reals are enough.
    """
    return -(-terms // (2048 if dtype.kind == "c" else 4096)) if dtype.char in "fF" else 1


def count_residue_slices(terms: int) -> int:
    """The parts into which a sum by residues is cut, since its rounding error grows with the root of its length.

    In a complex product, not many more terms would overflow the guard's int32, or pass the limit of `residue` in
    residue_factor.cl.
    """
    return -(-terms // 16384)


def count_byte_slices(terms: int) -> int:
    """The parts into which a sum of products of bytes is cut, so that each fits an int32."""
    return -(-terms // 32768)
