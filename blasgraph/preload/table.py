"""The routines that are taken from a program. The library's entries and the server's decoding both follow from this."""

from typing import NamedTuple

JOBS = {"jobz": "VN", "job": "ASON", "jobu": "ASON", "jobvt": "ASON"}
"""The flags that ask for eigenvectors or singular vectors, unless they are "N". `job` is gesdd's."""
_TRANSPOSES = dict.fromkeys(("trans", "trans_a", "trans_b"), "NTC")
FLAGS = {"side": "LR", "uplo": "UL", "diag": "NU", "range": "AVI", **_TRANSPOSES, **JOBS}
"""The letters that each may be. A call with any other is forwarded."""
SIDES = "m", "n", "k"
SCALARS = {"alpha", "beta"}


def is_length(parameter: str) -> bool:
    """Of a workspace, such as `lwork`. A negative one asks how long that should be."""
    return parameter.startswith("l") and parameter.endswith("work")


def is_integer(parameter: str) -> bool:
    """Whether it is one integer that the call only reads. Those go to the server by value."""
    return parameter in SIDES or parameter.startswith("ld") or is_length(parameter)


class Effort(NamedTuple):
    """What a routine takes on the devices, apart from its copies."""

    work: float = 1
    """Its products' time, over that of a large one with the routine's multiply-adds."""
    seconds_per_column: float = 0
    """For each of `order` columns: the kernels that follow each other, and the host's time to plan them."""
    cubes: float = 0
    """The time of its further work on a square, over that of a large product with `order` cubed multiply-adds."""
    seconds: float = 0
    """What its many jobs take, however small they are."""
    planning: float = 0
    """For a routine whose plans are too slow to count in every call. They are kept for the next of the same shape."""
    planning_per_column: float = 0
    with_vectors: float = 1
    """All of the above takes this many times as long if a job asks for vectors."""
    uploads: int = 1
    """How often its operands go to the devices."""


class Routine(NamedTuple):
    prefix: str
    """The precision: s, d, c or z."""
    stem: str
    parameters: tuple[str, ...]
    """In Fortran's order. CBLAS puts the layout before them."""
    multiply_adds: str
    """A C expression for the call's work. `order` is m on the left side, n on the right, and else the lesser."""
    effort: Effort
    real_scalars: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.prefix + self.stem

    @property
    def is_lapack(self) -> bool:
        return "info" in self.parameters

    @property
    def is_spectral(self) -> bool:
        """Whether it finds eigenvalues or singular values."""
        return "w" in self.parameters or "s" in self.parameters

    def is_real(self, scalar: str) -> bool:
        return self.prefix in "sd" or scalar in self.real_scalars


_PRODUCT, _SOLVE = Effort(), Effort(1, 0.5e-6)
_CHOLESKY, _LU, _QR = Effort(1, 1e-6), Effort(1.25, 6e-6), Effort(1.5, 20e-6)
# Fitted to first and later calls on an H100, with sides from 512 to 16384.
_EIGEN = Effort(3, 20e-6, seconds=0.012, planning=0.11, planning_per_column=35e-6, with_vectors=2)
_SINGULAR = Effort(2.5, 24e-6, cubes=10, seconds=0.025, planning=0.16, planning_per_column=55e-6, with_vectors=1.6)
_LEAST_SQUARES = _SINGULAR._replace(work=3, uploads=2)


def _in(
    prefixes: str, stem: str, parameters: str, multiply_adds: str, effort: Effort = _PRODUCT, real_scalars: str = ""
) -> list[Routine]:
    """One routine in each of these precisions."""
    names, reals = tuple(parameters.split()), tuple(real_scalars.split())
    return [Routine(prefix, stem, names, multiply_adds, effort, reals) for prefix in prefixes]


def _elimination(steps: str) -> str:
    """The multiply-adds of so many steps of LU on an m by n matrix. Reflectors take twice as many."""
    return f"{steps} * (m * n - (m + n) * {steps} / 2 + {steps} * {steps} / 3)"


_TRIDIAGONAL, _BIDIAGONAL = "2 * n * n * n / 3", f"2 * {_elimination('order')} + 2 * order * order * order / 3"
"""The multiply-adds of the reductions to these forms, which are the least that any job needs."""

_ALL_VALUES = "jobz uplo n a lda w"
_SOME_VALUES = "jobz range uplo n a lda vl vu il iu abstol found w z ldz isuppz"
"""`found` is LAPACK's M, which here is an output. `il` and `iu` go by address, since only one `range` reads them."""
_SVD, _SOLUTION = "m n a lda s u ldu vt ldvt", "m n k a lda b ldb s rcond rank"

ROUTINES = (
    *_in("sdcz", "gemm", "trans_a trans_b m n k alpha a lda b ldb beta c ldc", "m * n * k"),
    *_in("sdcz", "gemmt", "uplo trans_a trans_b n k alpha a lda b ldb beta c ldc", "n * (n + 1) / 2 * k"),
    *_in("sdcz", "gemmtr", "uplo trans_a trans_b n k alpha a lda b ldb beta c ldc", "n * (n + 1) / 2 * k"),
    *_in("sdcz", "symm", "side uplo m n alpha a lda b ldb beta c ldc", "m * n * order"),
    *_in("cz", "hemm", "side uplo m n alpha a lda b ldb beta c ldc", "m * n * order"),
    *_in("sdcz", "syrk", "uplo trans n k alpha a lda beta c ldc", "n * (n + 1) / 2 * k"),
    *_in("cz", "herk", "uplo trans n k alpha a lda beta c ldc", "n * (n + 1) / 2 * k", real_scalars="alpha beta"),
    *_in("sdcz", "syr2k", "uplo trans n k alpha a lda b ldb beta c ldc", "n * (n + 1) * k"),
    *_in("cz", "her2k", "uplo trans n k alpha a lda b ldb beta c ldc", "n * (n + 1) * k", real_scalars="beta"),
    *_in("sdcz", "trmm", "side uplo trans diag m n alpha a lda b ldb", "m * n * (order + 1) / 2"),
    *_in("sdcz", "trsm", "side uplo trans diag m n alpha a lda b ldb", "m * n * (order + 1) / 2"),
    *_in("sdcz", "potrf", "uplo n a lda info", "n * (n + 1) * (n + 2) / 6", _CHOLESKY),
    *_in("sdcz", "potrs", "uplo n k a lda b ldb info", "n * (n + 1) * k", _SOLVE),
    *_in("sdcz", "posv", "uplo n k a lda b ldb info", "n * (n + 1) * (n + 2) / 6 + n * (n + 1) * k", _CHOLESKY),
    *_in("sdcz", "trtrs", "uplo trans diag n k a lda b ldb info", "n * (n + 1) / 2 * k", _SOLVE),
    *_in("sdcz", "getrf", "m n a lda ipiv info", _elimination("order"), _LU),
    *_in("sdcz", "getrs", "trans n k a lda ipiv b ldb info", "n * n * k", _SOLVE),
    *_in("sdcz", "gesv", "n k a lda ipiv b ldb info", "n * n * (n / 3 + k)", _LU),
    # An inverse is a solve for the identity, which makes no use of its zeros.
    *_in("sdcz", "getri", "n a lda ipiv work lwork info", "2 * n * n * n / 3", _SOLVE._replace(work=1.5)),
    *_in("sdcz", "potri", "uplo n a lda info", "n * n * n / 3", _SOLVE._replace(work=3)),
    *_in("sdcz", "trtri", "uplo diag n a lda info", "n * n * n / 6", _SOLVE._replace(work=3)),
    *_in("sdcz", "geqrf", "m n a lda tau work lwork info", "2 * " + _elimination("order"), _QR),
    *_in("sd", "orgqr", "m n k a lda tau work lwork info", "2 * " + _elimination("k"), _QR),
    *_in("cz", "ungqr", "m n k a lda tau work lwork info", "2 * " + _elimination("k"), _QR),
    *_in("sd", "syev", f"{_ALL_VALUES} work lwork info", _TRIDIAGONAL, _EIGEN),
    *_in("cz", "heev", f"{_ALL_VALUES} work lwork rwork info", _TRIDIAGONAL, _EIGEN),
    *_in("sd", "syevd", f"{_ALL_VALUES} work lwork iwork liwork info", _TRIDIAGONAL, _EIGEN),
    *_in("cz", "heevd", f"{_ALL_VALUES} work lwork rwork lrwork iwork liwork info", _TRIDIAGONAL, _EIGEN),
    *_in("sd", "syevr", f"{_SOME_VALUES} work lwork iwork liwork info", _TRIDIAGONAL, _EIGEN),
    *_in("cz", "heevr", f"{_SOME_VALUES} work lwork rwork lrwork iwork liwork info", _TRIDIAGONAL, _EIGEN, "vl vu"),
    *_in("sd", "gesvd", f"jobu jobvt {_SVD} work lwork info", _BIDIAGONAL, _SINGULAR),
    *_in("cz", "gesvd", f"jobu jobvt {_SVD} work lwork rwork info", _BIDIAGONAL, _SINGULAR),
    *_in("sd", "gesdd", f"job {_SVD} work lwork iwork info", _BIDIAGONAL, _SINGULAR),
    *_in("cz", "gesdd", f"job {_SVD} work lwork rwork iwork info", _BIDIAGONAL, _SINGULAR),
    *_in("sd", "gelsd", f"{_SOLUTION} work lwork iwork info", _BIDIAGONAL, _LEAST_SQUARES),
    *_in("cz", "gelsd", f"{_SOLUTION} work lwork rwork iwork info", _BIDIAGONAL, _LEAST_SQUARES, "rcond"),
)

FORTRAN_SYMBOLS = "name_", "name_64_", "scipy_name_", "scipy_name_64_", "name", "NAME", "name_64", "NAME_64"
CBLAS_SYMBOLS = "cblas_name", "cblas_name64_", "cblas_name_64", "scipy_cblas_name", "scipy_cblas_name64_"
"""The names under which libraries export a routine. Those with "64" take 64-bit integers.
The wheels of NumPy and SciPy put "scipy_" in front. The Fortran names without a last underscore are MKL's."""


def spelled(pattern: str, name: str) -> str:
    return pattern.replace("name", name).replace("NAME", name.upper())
