"""The CPU runtime that the `cpu` extra installs."""

import os
import site
import sys
from pathlib import Path

_LIBRARY = "Library/bin/intelocl64.dll" if sys.platform == "win32" else "lib/libintelocl.so"


def expose_embedded_runtime() -> None:
    """Tells the OpenCL loader where the runtime is, since the runtime's own .icd file holds a wrong path.

    The loader reads the variable once, at the process's first platform query. The system's drivers stay visible.
    """
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    for prefix in sys.prefix, site.getuserbase():
        library = Path(prefix, _LIBRARY)
        if library.exists():
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys([*listed, str(library)]))
            return
