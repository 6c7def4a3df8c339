"""The colours of every picture. Dark text is readable on all of them."""

_DEVICES = ("#67cbd6", "#f0a0c0", "#b3c46b", "#b9a3ee", "#f0d264", "#72c795", "#d3a98c", "#8fb0d9")

_KINDS = {
    "gemm": "#6ea8f0",
    "syrk": "#c49cec",
    "trmm": "#f0a0c0",
    "trsm": "#f5ad62",
    "scale": "#f0d264",
    "upload": "#8fd0ae",
    "download": "#4fb3bf",
    "pack": "#b9c1cd",
}
_OTHER_KIND = "#d3a98c"

CRITICAL = "#d1242f"


def device_colour(device: int) -> str:
    return _DEVICES[device % len(_DEVICES)]


def kind_colour(kind: str) -> str:
    return _KINDS.get(kind, _OTHER_KIND)
