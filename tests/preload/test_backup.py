"""The library's backups, at a size that several threads share."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from blasgraph.preload.library import generate
from blasgraph.preload.protocol import Region

_EXPORTS = """
#include "backup.c"
EXPORTED bool save(Backup **backups, const Region *region) { return back_up(backups, region); }
EXPORTED void restore(Backup *backups) { release(backups, true); }
"""


def test_every_row_of_a_large_backup_is_restored(tmp_path):
    (tmp_path / "protocol.h").write_text(generate.protocol_header())
    (tmp_path / "exports.c").write_text(_EXPORTS)
    options = "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread", "-I.", f"-I{Path(generate.__file__).with_name('c')}"
    subprocess.run(["gcc", *options, "exports.c", "-o", "backup.so"], cwd=tmp_path, check=True)
    compiled, n = ctypes.CDLL(str(tmp_path / "backup.so")), 2101
    values = np.arange(n * (n + 3.0)).reshape(n, n + 3)
    for is_lower, is_upper, kept in (0, 0, np.copy), (1, 0, np.tril), (0, 1, np.triu):
        a, backups = values.copy(), ctypes.c_void_p()
        region = Region(a.ctypes.data, n, n, a.itemsize, a.strides[0], is_lower, is_upper)
        compiled.save(ctypes.byref(backups), ctypes.byref(region))
        a[:] = 0
        compiled.restore(backups)
        assert np.array_equal(a[:, :n], kept(values[:, :n]))
        assert not a[:, n:].any()
