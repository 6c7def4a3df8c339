"""What the library and the server say to each other. The library's header is generated from this.

Each call has its own connection. The library sends a `Request`, and the server sends `Reply` bytes. It writes to the
program's arrays only after it has sent `WRITING` and the library has sent that byte back. So if the connection
breaks, the library knows whether the arrays are intact.
"""

from ctypes import Structure, c_double, c_int64
from enum import IntEnum

from blasgraph.preload.table import ROUTINES

FOLDER_VARIABLE = "BLASGRAPH_EXEC_FOLDER"
"""Names the private folder that holds the two files below."""
SOCKET_FILE, SHARED_FILE = "socket", "shared"

FORTRAN_LAYOUT = 0
"""The `layout` of a Fortran call: the arrays are column-major, and the flags are letters."""

OWN_SETS, COMMON_SETS = 128, 64
"""How many sets of counters there are for forwarded calls. An atomic addition would slow small calls, so each of the
run's first 128 threads claims a set of its own. Later threads add atomically to a common set, chosen by their core."""

_CACHE_LINE_WORDS = 8  # after each set, so that no two threads write to one line


class Request(Structure):
    _fields_ = (
        ("routine", c_int64),  # its place in the table
        ("layout", c_int64),
        ("multiply_adds", c_double),
        ("arguments", c_int64 * max(len(routine.parameters) for routine in ROUTINES)),  # scalars go by address
    )


class Reply(IntEnum):
    DONE = 1
    DECLINED = 2
    """The call is invalid or would not gain, and the program's own BLAS should have it."""
    FAILED = 3
    """The server failed before it wrote. The program warns, and uses its own BLAS. The reason follows as text."""
    WRITING = 4
    BROKEN = 5
    """The server failed after it began to write, so the program must stop. The reason follows as text."""


class Shared(Structure):
    """A file that all the run's processes map."""

    _fields_ = (
        ("least_multiply_adds", c_double * len(ROUTINES)),  # smaller calls never leave the program
        ("has_warned", c_int64),
        ("sets_claimed", c_int64),
        ("taken", c_int64 * len(ROUTINES)),
        ("forwarded", c_int64 * (len(ROUTINES) + _CACHE_LINE_WORDS) * (OWN_SETS + COMMON_SETS)),
    )
