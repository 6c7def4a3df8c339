"""The moduli of products by residues. The kernels compute with them, and the planner counts them."""

from typing import Any

import numpy as np

MODULI = 256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193
"""Pairwise coprime, and each as large as a byte allows."""


def moduli_counts(dtype: np.dtype[Any]) -> range:
    """How many of the moduli a product may use.

    With the fewest, normally distributed factors come out about as accurately as from native arithmetic.
    Each further one divides the error by 15, and serves rows in which a few large terms stand out.
    """
    return range(8, 10) if dtype.char in "fF" else range(14, 17)


def fewest_moduli(dtype: np.dtype[Any], precise: bool) -> int:
    """A precise step has to match LAPACK's short sums. Single precision already does."""
    return moduli_counts(dtype)[1 if precise and dtype.char in "dD" else 0]


def guard_stride(dtype: np.dtype[Any], terms: int) -> int:
    """The accuracy guard sums one term of |A||B| in this many. It needs only a lower bound, which any part gives.

    Single precision passes the guard with so much to spare that 4096 terms are enough.
    """
    return -(-terms // 4096) if dtype.char in "fF" else 1
