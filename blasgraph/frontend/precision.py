"""Which of the four precisions a call runs in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from blasgraph.decompose.view import DType

_PRECISIONS = {np.dtype(char).char: np.dtype(char) for char in "fdFD"}
PRECISION_NAMES = "float32, float64, complex64 or complex128"


def check_convertible(name: str, dtype: DType) -> None:
    if dtype.kind not in "biu" and dtype.char not in "efdFD":
        what = "is long double, which would lose digits" if dtype.char in "gG" else f"has dtype {dtype}"
        raise TypeError(f"{name} {what}; convert it to {PRECISION_NAMES}")


def exact_precision(name: str, dtype: Any) -> DType:
    """`dtype` in the machine's byte order. It must be one of the four precisions."""
    try:
        return _PRECISIONS[np.dtype(dtype).char]
    except (TypeError, KeyError):
        raise TypeError(f"{name} must be {PRECISION_NAMES}, not {dtype}") from None


def promoted(*dtypes: DType) -> DType:
    """NumPy's common type, except that float16 gives float32, and integers and bools give float64."""
    common = np.result_type(*dtypes)
    return _PRECISIONS.get(common.char, _PRECISIONS["f" if common.char == "e" else "d"])


def precision_of(inputs: Mapping[str, DType], out: DType | None) -> DType:
    if out is None:
        return promoted(*inputs.values())
    precision = exact_precision("out", out)
    for name, dtype in inputs.items():
        if dtype != precision and not np.can_cast(dtype, precision):
            raise TypeError(f"{name} has dtype {dtype}, which does not fit safely in the {precision} of out")
    return precision
