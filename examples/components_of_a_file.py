"""Principal components of a matrix that stays in an HDF5 file, with the scores written to a Zarr array.

The components V are the leading eigenvectors of XᵀX, and the scores are X V. The file holds X as compressed
16-bit integers, as a detector would write them. It is read twice, and never loaded whole.

    python examples/components_of_a_file.py --rows 2000000 --cols 4096 --folder /scratch
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
import zarr

import blasgraph as bg

COMPONENTS = 3
BAND = 1000  # rows in a chunk of the file


def write_test_data(file, rows, cols):
    """Each row is a random mix of a few patterns, plus noise. The mean is zero, so X needs no centring."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(0, 100, (COMPONENTS, cols))
    counts = file.create_dataset("counts", (rows, cols), "int16", chunks=(min(rows, BAND), cols), compression="lzf")
    for top in range(0, rows, BAND):
        height = min(BAND, rows - top)
        counts[top : top + height] = rng.normal(size=(height, COMPONENTS)) @ patterns + rng.normal(size=(height, cols))
    return counts


def project(counts, scores):
    """Write X V to `scores`, and return the sum of squares along each component."""
    gram = bg.syrk(counts, trans="T", uplo="lower")
    squares, directions = np.linalg.eigh(gram, UPLO="L")
    bg.gemm(counts, directions[:, -COMPONENTS:], out=scores)
    return squares[-COMPONENTS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--cols", type=int, default=100)
    parser.add_argument("--folder", help="for the files, which are deleted afterwards")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.folder) as folder, h5py.File(Path(folder, "data.h5"), "w") as file:
        counts = write_test_data(file, options.rows, options.cols)
        scores = zarr.create_array(Path(folder, "scores.zarr"), shape=(options.rows, COMPONENTS), dtype="float64")
        squares = project(counts, scores)
        found = scores[...]

    error = np.abs(found.T @ found - np.diag(squares)).max() / squares.max()
    print(f"the scores are uncorrelated, and have the components' variances, within {error:.1e}")
    assert error < 10 * np.finfo(float).eps * np.sqrt(options.rows)


if __name__ == "__main__":
    main()
