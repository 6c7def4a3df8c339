"""Writes the kernel that copies a rectangle of CUDA memory, and converts its elements on the way.

The kernel is written in PTX, NVIDIA's assembly language, because the driver compiles that with no toolkit installed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from blasgraph.decompose.view import DType

_ZERO = "0d0000000000000000"


class Element(NamedTuple):
    """How memory holds a number."""

    type: str
    """NumPy's name for it, or "bfloat16"."""
    negated: bool = False
    conjugated: bool = False
    """PyTorch leaves the memory of such views as it is, and changes the signs when it reads."""

    @property
    def dtype(self) -> DType:
        """The narrowest NumPy dtype that holds every value of this type."""
        return np.dtype("float32" if self.type == "bfloat16" else self.type)

    @property
    def size(self) -> int:
        return 2 if self.type == "bfloat16" else self.dtype.itemsize

    @property
    def is_complex(self) -> bool:
        return self.type.startswith("complex")

    @property
    def alignment(self) -> int:
        return self.size // (1 + self.is_complex)


@cache
def kernel_text(target: Element, source: Element, target_axes: int, source_axes: int) -> str:
    """The kernel's PTX. The axes are the numbers of `CudaRect.inner_axes` on each side.

    Values pass through float64, which holds every narrower float exactly. Integers reach an integer directly.
    """
    negated = source.negated != target.negated
    lines = _locate("to", target_axes) + _locate("from", source_axes) + _load(source, "%real", 0)
    lines += _load(source, "%imag", source.alignment) if source.is_complex else [f"mov.f64 %imag, {_ZERO}"]
    lines += ["neg.f64 %real, %real"] * negated
    lines += ["neg.f64 %imag, %imag"] * (negated != (source.conjugated != target.conjugated))
    if target.dtype.kind in "iu":  # `_load` has left an integer in %b64
        lines += ["neg.s64 %b64, %b64"] * negated if source.dtype.kind in "biu" else ["cvt.rzi.s64.f64 %b64, %real"]
    lines += _store(target, "%real", 0)
    lines += _store(target, "%imag", target.alignment) if target.is_complex else []
    names = "cols", "count", *_parameters("to", target_axes), *_parameters("from", source_axes)
    return _KERNEL.format(parameters=", ".join(f".param .u64 {name}" for name in names), body=";\n    ".join(lines))


def _parameters(side: str, inner_axes: int) -> list[str]:
    axes = [f"{name}{axis}" for axis in range(inner_axes) for name in ("length", "stride")]
    return [f"{side}_{name}" for name in ("address", "down", "across", "top", *axes)]


def _locate(side: str, inner_axes: int) -> list[str]:
    """Leaves the element's address in the register called `side`."""

    def advance(index: str, stride: str) -> list[str]:
        return [f"ld.param.u64 %b64, [{side}_{stride}]", f"mad.lo.s64 %{side}, {index}, %b64, %{side}"]

    lines = [f"ld.param.u64 %{side}, [{side}_address]", *advance("%col", "across")]
    lines += [f"ld.param.u64 %outer, [{side}_top]", "add.u64 %outer, %outer, %row"]
    for axis in range(inner_axes):
        lines += [f"ld.param.u64 %b64, [{side}_length{axis}]", "rem.u64 %inner, %outer, %b64"]
        lines += ["div.u64 %outer, %outer, %b64", *advance("%inner", f"stride{axis}")]
    return [*lines, *advance("%outer", "down"), f"cvta.to.global.u64 %{side}, %{side}"]


def _load(element: Element, value: str, offset: int) -> list[str]:
    place, bits = f"[%from+{offset}]", 8 * element.alignment
    if element.type == "bfloat16":  # the upper half of a float32
        return [f"ld.global.u16 %b32, {place}", "shl.b32 %b32, %b32, 16", f"cvt.f64.f32 {value}, %b32"]
    if element.dtype.kind in "biu":
        sign = "s" if element.dtype.kind == "i" else "u"
        as_truth = ["min.u64 %b64, %b64, 1"] * (element.type == "bool")  # any byte but 0 is true
        return [f"ld.global.{sign}{bits} %b64, {place}", *as_truth, f"cvt.rn.f64.{sign}64 {value}, %b64"]
    if bits == 64:
        return [f"ld.global.f64 {value}, {place}"]
    return [f"ld.global.b{bits} %b{bits}, {place}", f"cvt.f64.f{bits} {value}, %b{bits}"]


def _store(element: Element, value: str, offset: int) -> list[str]:
    if element.type == "bool":
        return [
            f"set.neu.u32.f64 %b32, {value}, {_ZERO}",
            "and.b32 %b32, %b32, 1",
            f"st.global.u8 [%to+{offset}], %b32",
        ]
    if element.dtype.kind in "iu":
        return [f"st.global.s{8 * element.size} [%to+{offset}], %b64"]
    if element.alignment == 8:
        return [f"st.global.f64 [%to+{offset}], {value}"]
    return [f"cvt.rn.f32.f64 %b32, {value}", f"st.global.b32 [%to+{offset}], %b32"]


_KERNEL = """
.version 6.0
.target sm_50
.address_size 64

// One thread for each element.
.visible .entry copy_rect({parameters})
{{
    .reg .pred %is_outside;
    .reg .b16 %b16;
    .reg .b32 %b32, %block, %threads, %thread, %index;
    .reg .b64 %b64, %element, %row, %col, %outer, %inner, %to, %from;
    .reg .f64 %real, %imag;

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %threads, %thread;
    cvt.u64.u32 %element, %index;
    ld.param.u64 %b64, [count];
    setp.ge.u64 %is_outside, %element, %b64;
    @%is_outside ret;

    ld.param.u64 %b64, [cols];
    div.u64 %row, %element, %b64;
    mul.lo.u64 %col, %row, %b64;
    sub.u64 %col, %element, %col;

    {body};
    ret;
}}
"""
