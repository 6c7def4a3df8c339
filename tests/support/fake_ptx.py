"""Runs straight-line PTX with NumPy, all threads at once. It knows only what the CUDA copy kernel uses."""

import operator
import re

import numpy as np

_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "div": operator.floordiv,
    "rem": operator.mod,
    "min": np.minimum,
    "shl": operator.lshift,
    "neg": operator.neg,
    "setp": operator.ge,
    "set": lambda a, b: (a != b) * 0xFFFFFFFF,
    "and": operator.and_,
    "mov": lambda a: a,
    "cvta": lambda a: a,
}


def parameters(text):
    return re.findall(r"\.param \.u64 (\w+)", text)


def run(text, arguments, blocks, threads, memory_at):
    """`memory_at` gives the bytes of the allocation that holds an address, and where that starts."""
    block, thread = np.divmod(np.arange(blocks * threads), threads)
    registers = {"%ctaid.x": block, "%tid.x": thread, "%ntid.x": threads, "0d0000000000000000": 0.0}
    constants = dict(zip(parameters(text), arguments, strict=True))

    def bytes_at(place, dtype):
        name, offset = place.strip("[]").split("+")
        addresses = registers[name] + int(offset)
        memory, start = memory_at(int(addresses[0]))
        assert (addresses >= start).all()
        assert not (addresses % dtype.itemsize).any()
        return memory, (addresses - start)[:, None] + np.arange(dtype.itemsize)

    for statement in text[text.index("{") + 1 : text.index("}")].split(";")[:-1]:
        opcode, *operands = statement.replace(",", " ").split()
        name, *kinds = opcode.split(".")
        if name.startswith("@"):  # those threads return
            stays = ~registers[name[1:]]
            registers = {key: value[stays] if np.ndim(value) else value for key, value in registers.items()}
        elif opcode.startswith("ld.param"):
            registers[operands[0]] = constants[operands[1].strip("[]")]
        elif name == "ld":
            memory, indices = bytes_at(operands[1], _dtype(kinds[-1]))
            registers[operands[0]] = memory[indices].view(_dtype(kinds[-1]))[:, 0]
        elif name == "st":
            memory, indices = bytes_at(operands[0], _dtype(kinds[-1]))
            values = np.full(len(indices), registers[operands[1]])
            values = values if values.dtype.kind == "f" else values.astype(_dtype(kinds[-1]))
            memory[indices] = values.view(np.uint8).reshape(indices.shape)
        elif name == "cvt":
            value, (target, source) = registers[operands[1]], map(_dtype, kinds[-2:])
            value = value.view(source) if source.kind == "f" else value
            registers[operands[0]] = value.astype(target) if "f" in (target.kind, source.kind) else value
        elif name not in ("", "ret"):
            values = [int(operand) if operand.isdigit() else registers[operand] for operand in operands[1:]]
            values[0] = values[0].astype(np.uint32) if name == "shl" else values[0]
            registers[operands[0]] = _ARITHMETIC[name](*values)


def _dtype(kind):
    return np.dtype(f"{ {'s': 'i', 'b': 'u'}.get(kind[0], kind[0]) }{int(kind[1:]) // 8}")
