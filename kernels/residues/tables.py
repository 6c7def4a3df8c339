"""The constants of modular arithmetic that the residue kernels are built with. Each is explained where it is used."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from blasgraph.kernels.build.programs import Defines
from blasgraph.moduli import moduli_counts, moduli_of

GUARD_FACTOR = 4
"""The guard accepts a sum of k terms whose error is at most GUARD_FACTOR √k u (|A||B|); u is the unit roundoff."""


def table_defines(dtype: np.dtype[Any]) -> Defines:
    moduli, counts = moduli_of(dtype), moduli_counts(dtype)
    units = [dict.fromkeys(moduli, 1)]  # for each part of a number, what stands for its unit: 1, and then i
    if dtype.kind == "c":
        units.append({modulus: _root_of_minus_one(modulus) for modulus in moduli})
    products = {count: math.prod(moduli[:count]) for count in range(len(moduli) + 1)}
    reciprocal_bits = 38 if dtype.kind == "c" else 39  # the most that fit 32-bit words

    def for_each_part(entry: Callable[[int, int], int]) -> str:
        return _braced(_unsigned(entry(modulus, unit[modulus]) for modulus in moduli) for unit in units)

    def for_each_weight(entry: Callable[[int, int], int], length: int) -> str:
        def table(part: int, count: int) -> str:
            product = products[count]
            entries = [entry(weight, product) for weight in _plane_weights(moduli[:count], units, part)]
            return _in_fours(entries + [0] * (len(units) * len(moduli) - len(entries)), length)

        return _braced(_braced(table(part, count) for count in counts) for part in range(len(units)))

    return {
        "FEWEST_MODULI": counts[0],
        "MOST_MODULI": counts[-1],
        "GUARD_FACTOR": GUARD_FACTOR,
        "MODULI": _unsigned(moduli),
        "RECIPROCAL_BITS": reciprocal_bits,
        "RECIPROCALS": _unsigned(-(-(2**reciprocal_bits) // modulus) for modulus in moduli),
        "CAPACITIES": _braced((0.49 * product).hex() for product in products.values()),
        "LOW_BYTE_WEIGHTS": for_each_part(_byte_weights),
        "HIGH_BYTE_WEIGHTS": for_each_part(lambda modulus, unit: _byte_weights(modulus, unit << 32)),
        "OFFSET_RESIDUES": for_each_part(lambda modulus, unit: -(unit << 63) % modulus),
        "WEIGHTS": for_each_weight(lambda weight, _: weight, 16),
        "FRACTIONS": for_each_weight(lambda weight, product: (weight << 24) // product, 3),
        "NEGATED_PRODUCTS": _braced(_digits(-products[count]) for count in counts),
    }


def _root_of_minus_one(modulus: int) -> int:
    return next(root for root in range(modulus) if (root * root + 1) % modulus == 0)


def _plane_weights(moduli: Sequence[int], units: Sequence[Mapping[int, int]], part: int) -> Iterator[int]:
    """For each plane, the number that is 0 modulo all other moduli, and takes its share of the part modulo its own."""
    product = math.prod(moduli)
    for modulus in moduli:
        others = product // modulus
        for sign in (1, -1)[: len(units)]:
            yield others * pow(others * len(units) * sign**part * units[part][modulus], -1, modulus)


def _in_fours(values: Sequence[int], length: int) -> str:
    """For each four values, and each of their `length` bytes, a word with that byte of all four."""
    fours = (values[first : first + 4] for first in range(0, len(values), 4))
    return _braced(
        _unsigned(_word(value >> 8 * place & 255 for value in four) for place in range(length)) for four in fours
    )


def _byte_weights(modulus: int, first: int) -> int:
    """The residues of `first` times 1, 256, 256² and 256³, as the bytes of one word."""
    return _word((first << 8 * place) % modulus for place in range(4))


def _word(four_bytes: Iterable[int]) -> int:
    return int.from_bytes(bytes(four_bytes), "little")


def _digits(value: int) -> str:
    return _unsigned(value >> 16 * place & 0xFFFF for place in range(8))


def _unsigned(values: Iterable[int]) -> str:
    return _braced(f"{value}u" for value in values)


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"
