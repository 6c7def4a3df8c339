"""Sizes, times and counts as people write them."""

import re

KiB, MiB, GiB = 2**10, 2**20, 2**30

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b|bytes)?\s*", re.IGNORECASE)


def parse_bytes(text: str) -> int | None:
    """The bytes in "8 GiB" (binary), "8GB" (decimal) or "4096"; None if the text is not a size."""
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    number, prefix, binary = match.groups()
    power = " kmgt".index((prefix or " ").lower())
    return int(float(number) * (1024 if binary else 1000) ** power)


def format_bytes(count: float) -> str:
    for unit, size in ("TiB", 1024 * GiB), ("GiB", GiB), ("MiB", MiB), ("KiB", KiB):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def format_flops(count: float, unit: str = "FLOP") -> str:
    for prefix, size in ("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if count >= size:
            return f"{count / size:.4g} {prefix}{unit}"
    return f"{count:.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
