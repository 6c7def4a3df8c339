"""The routines that run at once: each is its lazy namesake, submitted and awaited."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from blasgraph import lazy
from blasgraph.frontend.binding import Binding
from blasgraph.frontend.op import Op
from blasgraph.frontend.scheduler import engine_for
from blasgraph.frontend.submitting import hand_over

Signature = ParamSpec("Signature")


def _blocking(routine: Callable[Signature, Op]) -> Callable[Signature, Any]:
    @wraps(routine, assigned=("__name__", "__qualname__", "__doc__"))
    def run(*args: Signature.args, **kwargs: Signature.kwargs) -> Any:
        op = routine(*args, **kwargs)
        engine = engine_for(op)
        return hand_over(Binding(op, engine), None, engine.run)

    return run


gemm = _blocking(lazy.gemm)
gemmt = _blocking(lazy.gemmt)
symm = _blocking(lazy.symm)
hemm = _blocking(lazy.hemm)
syrk = _blocking(lazy.syrk)
herk = _blocking(lazy.herk)
syr2k = _blocking(lazy.syr2k)
her2k = _blocking(lazy.her2k)
trmm = _blocking(lazy.trmm)
trsm = _blocking(lazy.trsm)
cholesky = _blocking(lazy.cholesky)
cho_solve = _blocking(lazy.cho_solve)
matmul = _blocking(lazy.matmul)
