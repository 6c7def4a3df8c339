"""The colours of every picture. Dark text is readable on all of them."""

_DEVICES = (
    "#6ea8f0",
    "#f5ad62",
    "#72c795",
    "#c49cec",
    "#f0d264",
    "#67cbd6",
    "#f0a0c0",
    "#b3c46b",
    "#c9a58b",
    "#9aa5d8",
)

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
_OTHER_KIND = "#c9a58b"

CRITICAL = "#d1242f"


def device_colour(device: int) -> str:
    return _DEVICES[device % len(_DEVICES)]


def kind_colour(kind: str) -> str:
    return _KINDS.get(kind, _OTHER_KIND)
