"""The constants of modular arithmetic that the residue kernels are built with. Each is explained where it is used."""

import math
from collections.abc import Callable, Iterable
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
    reciprocal_bits, fraction_bits = (38, 19) if dtype.kind == "c" else (39, 20)  # the most that fit 32-bit words

    def for_each_part(entry: Callable[[int, int], int]) -> str:
        return _braced(_unsigned(entry(modulus, unit[modulus]) for modulus in moduli) for unit in units)

    def for_each_weight(entry: Callable[[int, int], str]) -> str:
        def row(unit: dict[int, int], count: int) -> str:
            weights = (_weight(products[count], modulus, len(units) * unit[modulus]) for modulus in moduli[:count])
            return _braced(entry(weight, products[count]) for weight in weights)

        return _braced(_braced(row(unit, count) for count in counts) for unit in units)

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
        "WEIGHTS": for_each_weight(lambda weight, _: _limbs(weight)),
        "NEGATED_PRODUCTS": _braced(_limbs(-products[count]) for count in counts),
        "FRACTION_BITS": fraction_bits,
        "FRACTIONS": for_each_weight(lambda weight, product: f"{round((weight << fraction_bits) / product)}u"),
    }


def _root_of_minus_one(modulus: int) -> int:
    return next(root for root in range(modulus) if (root * root + 1) % modulus == 0)


def _weight(product: int, modulus: int, divisor: int) -> int:
    """The number that is 1 / `divisor` modulo `modulus`, and 0 modulo all other factors of `product`."""
    others = product // modulus
    return others * pow(others * divisor, -1, modulus)


def _byte_weights(modulus: int, first: int) -> int:
    """The residues of `first` times 1, 256, 256² and 256³, as the bytes of one word."""
    return int.from_bytes(bytes((first << 8 * place) % modulus for place in range(4)), "little")


def _limbs(value: int) -> str:
    return _unsigned(value >> 32 * limb & 2**32 - 1 for limb in range(4))


def _unsigned(values: Iterable[int]) -> str:
    return _braced(f"{value}u" for value in values)


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"
