"""Writes the expression of a map or a reduction as OpenCL C, from a closed set of operations.

For `2 * a + b`, where a is float32 and b is float64, the statements are:

    double t0 = convert_double(convert_float(real_part(s0)));
    double t1 = convert_double(convert_float(x0));
    double t2 = convert_double(convert_float(t0 * t1));
    double t3 = x1;
    double t4 = t2 + t3;

Every floating-point term is held in the kernel's precision, so that one set of functions serves them all. One
of a narrower type is first rounded to that type, as it would be if it were stored in a matrix. An integer is a `long`,
and a bool is a `uchar` that is 0 or 1. Only "astype" turns those into floating-point numbers.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.launch import Argument, Number, scalar_argument
from blasgraph.kernels.build.programs import Defines

Terms = tuple[tuple[str, tuple[int, ...], np.dtype[Any]], ...]
"""An expression in the order of evaluation. Each term is an operation, its operands and the dtype of its result.
The operands are positions of earlier terms, except that "input" and "scalar" give the number of an input or scalar."""

INT64 = np.dtype(np.int64)
STRIDES = struct.Struct("3q")
TYPES = {
    "bool": "uchar",
    "int64": "long",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
    "complex128": "double2",
}


class _Code(NamedTuple):
    """An operation on each kind of operand. Bools are taken as integers, unless they have code of their own."""

    real: str | None
    complex: str | None = None
    integer: str | None = None
    bool: str | None = None

    @classmethod
    def always(cls, code: str) -> "_Code":
        return cls(code, code, code)


def _function(name: str) -> _Code:
    return _Code(f"{name}({{}})", f"complex_{name}({{}})")


def _of_each_kind(template: str) -> _Code:
    return _Code(*(template.replace("KIND", kind) for kind in ("real", "complex", "integer")))


_OPERATIONS = {
    "zero": _Code.always("0"),
    "add": _Code("{} + {}", "{} + {}", "WRAPPED({}, +, {})", "{} | {}"),
    "subtract": _Code("{} - {}", "{} - {}", "WRAPPED({}, -, {})"),
    "multiply": _Code("{} * {}", "complex_multiply({}, {})", "WRAPPED({}, *, {})", "{} & {}"),
    "divide": _Code("{} / {}", "complex_divide({}, {})"),
    "power": _of_each_kind("KIND_power({}, {})"),
    "power by scalar": _Code("real_power_by_scalar({}, {})", "complex_power({}, {})", "integer_power({}, {})"),
    "maximum": _of_each_kind("KIND_maximum({}, {})"),
    "minimum": _of_each_kind("KIND_minimum({}, {})"),
    "clip": _of_each_kind("KIND_minimum(KIND_maximum({}, {}), {})"),
    "negative": _Code("-{}", "-{}", "WRAPPED(0, -, {})"),
    "absolute": _Code("fabs({})", "hypot({0}.x, {0}.y)", "as_long(abs({}))", "{}"),
    "sign": _Code("real_sign({})", "complex_sign({})", "({0} > 0) - ({0} < 0)"),
    "conjugate": _Code("{}", "conjugate({})"),
    "real": _Code("{}", "{}.x"),
    "imag": _Code("0", "{}.y", "0"),
    "astype": _Code.always("{}"),
    "astype bool": _Code("{} != 0", "!equals_real({}, 0)", "{} != 0"),
    "astype int64": _Code("truncated({})", "truncated({}.x)", "{}"),
    **{name: _function(name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf")},
    "equal": _Code("{} == {}", "complex_equal({}, {})", "{} == {}"),
    "not_equal": _Code("{} != {}", "!complex_equal({}, {})", "{} != {}"),
    "less": _Code("{} < {}", "complex_less({}, {})", "{} < {}"),
    "less_equal": _of_each_kind("KIND_less_equal({}, {})"),
    "greater": _Code("{} > {}", "complex_less({1}, {0})", "{} > {}"),
    "greater_equal": _of_each_kind("KIND_less_equal({1}, {0})"),
    "isnan": _Code("isnan({})", "has_nan({})", "0"),
    "isfinite": _Code("isfinite({})", "isfinite({0}.x) && isfinite({0}.y)", "1"),
    "bitwise_and": _Code(None, integer="{} & {}"),
    "bitwise_or": _Code(None, integer="{} | {}"),
    "bitwise_xor": _Code(None, integer="{} ^ {}"),
    "invert": _Code(None, integer="~{}", bool="!{}"),
    "where": _Code.always("{} ? {} : {}"),
}


def expression_defines(terms: Terms, results: Sequence[int], precision: np.dtype[Any]) -> Defines:
    """The macros of cl/expression.cl. The kernel's `precision` must be as wide as every floating-point term."""
    inputs = {operands[0]: dtype for operation, operands, dtype in terms if operation == "input"}
    values = [(TYPES[terms[result][2].name], result_code(terms, result)) for result in results]
    return {
        "EACH_INPUT(DO)": _each(inputs),
        "EACH_SCALAR(DO)": _each(_scalar_dtypes(terms, precision)),
        "TERMS": " ".join(_statement(terms, position, precision) for position in range(len(terms))),
        "EACH_RESULT(DO)": " ".join(f"DO({number}, {kind}, {value})" for number, (kind, value) in enumerate(values)),
    }


def result_code(terms: Terms, position: int) -> str:
    return _converted(f"t{position}", terms[position][2])


def matrix_arguments(matrices: Iterable[Block]) -> list[Argument]:
    """Each matrix's buffer and `Strides`. A lone row or column is repeated."""
    arguments: list[Argument] = []
    for x in matrices:
        strides = STRIDES.pack(x.offset, x.row_stride * (x.rows > 1), x.col_stride * (x.cols > 1))
        arguments += x.buffer, x.located(strides)
    return arguments


def scalar_arguments(terms: Terms, scalars: Sequence[Number], precision: np.dtype[Any]) -> list[Argument]:
    return [scalar_argument(scalars[n], dtype) for n, dtype in sorted(_scalar_dtypes(terms, precision).items())]


def _scalar_dtypes(terms: Terms, precision: np.dtype[Any]) -> dict[int, np.dtype[Any]]:
    """An integer or a bool is passed as an int64, which no precision could hold."""
    return {
        operands[0]: precision if dtype.kind in "fc" else INT64
        for operation, operands, dtype in terms
        if operation == "scalar"
    }


def _each(dtypes: dict[int, np.dtype[Any]]) -> str:
    return " ".join(f"DO({number}, {TYPES[dtypes[number].name]})" for number in sorted(dtypes))


def _statement(terms: Terms, position: int, precision: np.dtype[Any]) -> str:
    value, dtype = _value(terms, position), terms[position][2]
    held = np.result_type(np.finfo(precision).dtype, dtype) if dtype.kind in "fc" else dtype
    if held != dtype:
        value = _converted(_converted(value, dtype), held)
    return f"{TYPES[held.name]} t{position} = {value};"


def _value(terms: Terms, position: int) -> str:
    operation, operands, dtype = terms[position]
    if operation == "input":  # in a caller's array, any byte but 0 is true
        return f"x{operands[0]} != 0" if dtype.kind == "b" else f"x{operands[0]}"
    if operation == "scalar":
        return {"b": "s{} != 0", "f": "real_part(s{})"}.get(dtype.kind, "s{}").format(operands[0])
    if operation == "power" and terms[operands[1]][0] == "scalar":
        operation = "power by scalar"
    elif operation == "astype" and dtype.kind in "bi":
        operation = f"astype {dtype}"
    kinds = [terms[operand][2].kind for operand in operands]
    kind = "c" if dtype.kind == "c" else max(kinds, key="bifc".index, default="f")
    values = [f"t{n}" if kind != "c" or terms[n][2].kind == "c" else f"from_real(t{n})" for n in operands]
    if operation == "where":
        values[0] = f"t{operands[0]}"
    code = _OPERATIONS[operation]
    text = {"b": code.bool or code.integer, "i": code.integer, "f": code.real, "c": code.complex}[kind]
    assert text, f"{operation} takes no such operands"
    return text.format(*values)


def _converted(value: str, dtype: np.dtype[Any]) -> str:
    return f"convert_{TYPES[dtype.name]}({value})"
