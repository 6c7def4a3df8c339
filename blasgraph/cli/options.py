"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from blasgraph.bench.case import RoutineName
from blasgraph.scheduler.planning.policies import POLICY_NAMES


def choose(what: str, word: str, choices: Any) -> Any:
    """The value of the Literal `choices` that `word` names, in upper or lower case."""
    if word.strip().lower() not in get_args(choices):
        raise ValueError(f"unknown {what} {word!r}; choose from {', '.join(get_args(choices))}")
    return word.strip().lower()


def choose_several(what: str, words: str, choices: Any) -> list[Any]:
    """The values that a comma-separated list names. "all" names every one."""
    if words.lower() == "all":
        return list(get_args(choices))
    return list(dict.fromkeys(choose(what, word, choices) for word in words.split(",")))


def _keyword(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The routine's keywords", show_default=False)


def _scheduling(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Scheduler")


RoutineArgument = Annotated[str, typer.Argument(metavar="ROUTINE", help=f"One of {', '.join(get_args(RoutineName))}.")]
Files = Annotated[
    list[Path] | None, typer.Argument(metavar="FILE", help="The operands in order: a.npy, data.h5:/name or a.zarr.")
]
Size = Annotated[
    str | None, typer.Option(metavar="N|MxNxK", help="In place of files: an M by N result, with sums of K terms.")
]
Dtype = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="float32, float64, complex64 or complex128. By default the files', or float64."),
]
Dtypes = Annotated[str, typer.Option(metavar="LIST", help="float32, float64, complex64, complex128, or all.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Uplo = Annotated[str | None, _keyword("lower|upper", "The triangle; required by all but gemm. Updates also take full.")]
Side = Annotated[str | None, _keyword("left|right", "The side of a in symm, hemm, trmm and trsm. By default left.")]
Trans = Annotated[str | None, _keyword("N|T|C", "op(a) in trmm, trsm and the rank-k and rank-2k updates.")]
TransA = Annotated[str | None, _keyword("N|T|C", "op(a) in gemm and gemmt.")]
TransB = Annotated[str | None, _keyword("N|T|C", "op(b) in gemm and gemmt.")]
UnitDiagonal = Annotated[
    bool,
    typer.Option("--unit-diagonal", help="Take a's diagonal as ones.", rich_help_panel="The routine's keywords"),
]
Alpha = Annotated[str | None, _keyword("NUMBER", "Such as -0.5 or 1+2j. By default 1.")]
Beta = Annotated[str | None, _keyword("NUMBER", "Multiplies C. By default 0.")]

Devices = Annotated[
    str | None,
    _scheduling("LIST", "gpu, cpu, all or indices. By default BLASGRAPH_DEVICES, else the GPUs, else the CPU."),
]
Policy = Annotated[str, _scheduling("NAME", f"One of {', '.join(POLICY_NAMES)}.")]
Tile = Annotated[int | None, _scheduling("N", "The longest side of a step. By default it is chosen per job.")]
MemoryLimit = Annotated[str | None, _scheduling("SIZE", "For each device, such as 8GiB.")]
Arithmetic = Annotated[
    str | None,
    _scheduling("auto|native", "native never uses int8 residues. By default BLASGRAPH_ARITHMETIC, else auto."),
]
