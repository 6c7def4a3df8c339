"""The colours of every picture. Dark text is readable on all of them."""

import colorsys

from blasgraph.scheduler.analysis.idleness.delays import Reason

_DEVICES = ("#67cbd6", "#f0a0c0", "#b3c46b", "#b9a3ee", "#f0d264", "#72c795", "#d3a98c", "#8fb0d9")

_KINDS = {
    "gemm": "#6ea8f0",
    "batch": "#9cc5f5",
    "syrk": "#c49cec",
    "trmm": "#f0a0c0",
    "trsm": "#f5ad62",
    "potrf": "#ee8a8a",
    "geqrt": "#e58fc8",
    "getrf": "#e07070",
    "banding": "#e5a38f",
    "chase": "#d98fe5",
    "unchase": "#8fa3e5",
    "swap": "#c9d98a",
    "scale": "#f0d264",
    "map": "#f3e29b",
    "reduce": "#a9dbe8",
    "take": "#d9c7f2",
    "upload": "#8fd0ae",
    "download": "#4fb3bf",
    "receive": "#d3d65c",
    "send": "#9aa83a",
    "pack": "#b9c1cd",
    "build": "#e08f6a",
    "job": "#aab4e6",
    "gap": "#fad9d7",
}
_OTHER_KIND = "#d3a98c"

REASON_COLOURS = {
    None: _KINDS["gemm"],
    Reason.PACKING: _KINDS["pack"],
    Reason.UPLOAD: _KINDS["upload"],
    Reason.DOWNLOAD: _KINDS["download"],
    Reason.EXCHANGE: _KINDS["receive"],
    Reason.OTHER_DEVICE: "#c49cec",
    Reason.BUILD: _KINDS["build"],
    Reason.ENQUEUEING: "#f5ad62",
    Reason.DRIVER: "#d3a98c",
    Reason.PLANNING: "#f0d264",
    Reason.REPLANNING: "#c9ab38",
    Reason.TURN: "#8c96a3",
    Reason.HAND_OVER: "#b58b4c",
    Reason.EVENT: "#d77fb4",
    Reason.CALLER: "#f0a0c0",
    Reason.NO_STEPS: _KINDS["gap"],
}

_GOLDEN_TURN = 0.381966
"""Hues this far apart never repeat, and each falls into one of the widest gaps so far."""

CRITICAL = "#d1242f"


def device_colour(device: int) -> str:
    """Past the chosen ones, each further eight differ from the eight before in lightness too."""
    if device < len(_DEVICES):
        return _DEVICES[device]
    lightness = (0.72, 0.6, 0.86)[device // len(_DEVICES) % 3]
    channels = colorsys.hls_to_rgb(device * _GOLDEN_TURN % 1, lightness, 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def job_colour(job: int) -> str:
    """Only neighbours need to differ."""
    return _DEVICES[job % len(_DEVICES)]


def kind_colour(kind: str) -> str:
    return _KINDS.get(kind, _OTHER_KIND)
