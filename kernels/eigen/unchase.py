"""Which way a device takes eigenvectors back through a chase: by bundles if it has matrix units, else by bricks."""

from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.eigen.bricks import Bricks, bricks_scratch
from blasgraph.kernels.eigen.bundles import Bundles, bundles_scratch
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products


def unchaser(
    compiler: Compiler, footprint: Footprint, products: Products, elementwise: Elementwise
) -> Bundles | Bricks:
    if footprint.recipe.family == "tensor":
        return Bundles(compiler, footprint)
    return Bricks(compiler, footprint, products, elementwise)


def unchase_scratch(footprint: Footprint, rows: int, cols: int, sweeps: int, width: int) -> int:
    """In bytes."""
    if footprint.recipe.family == "tensor":
        return bundles_scratch(footprint, rows, sweeps, width)
    return bricks_scratch(footprint, rows, cols, sweeps, width)
