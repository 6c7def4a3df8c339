"""All launchers of one device and precision, behind one object."""

import copy
from functools import cached_property

from blasgraph.kernels.arithmetic import Multiplier
from blasgraph.kernels.build.launch import Report
from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.eigen.banding import Banding
from blasgraph.kernels.eigen.chase import Chase
from blasgraph.kernels.eigen.secular import Secular
from blasgraph.kernels.eigen.unchase import unchaser
from blasgraph.kernels.elementwise.maps import Maps
from blasgraph.kernels.elementwise.reductions import Reductions
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.elementwise.taking import Taking
from blasgraph.kernels.elementwise.widening import Widening
from blasgraph.kernels.factor.cholesky import Cholesky
from blasgraph.kernels.factor.householder import Householder
from blasgraph.kernels.factor.lu import LU
from blasgraph.kernels.factor.lu_leaves import Leaves
from blasgraph.kernels.factor.short_sums import ShortSums
from blasgraph.kernels.factor.swaps import Swaps
from blasgraph.kernels.factor.triangular import Triangular
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products
from blasgraph.kernels.products.recipe import Recipe
from blasgraph.kernels.products.unpacked_tilings import Rated, tilings_of


class Kernels:
    """Each launcher returns the launches that do its work, in order, and enqueues nothing.

    `scratch` must have the bytes that `footprint` asks for.
    `only` sends all unpacked products through one tiling, so that it can be checked.
    """

    def __init__(
        self, compiler: Compiler, recipe: Recipe, always_packs: bool = False, only: Rated | None = None
    ) -> None:
        dtype = compiler.dtype
        parts = 2 if dtype.kind == "c" else 1
        self.compiler = compiler
        self.family: str = recipe.family
        unpacked = () if always_packs else (only,) if only else tilings_of(recipe)
        units = compiler.device.max_compute_units
        self.footprint = Footprint(recipe, parts, dtype.itemsize, units, always_packs, unpacked)

        elementwise = Elementwise(compiler, recipe.items)
        products = Products(compiler, self.footprint, elementwise)
        triangular = Triangular(compiler, self.footprint, products, elementwise)
        self._short_sums = ShortSums(products, triangular)
        self.pack = products.pack
        self.multiply = products.multiply
        self.multiply_members = products.multiply_members
        self.trsm = triangular.trsm
        self.trmm = triangular.trmm
        swaps = Swaps(compiler, recipe.items)
        self.swap, self.getrf = swaps.swap, LU(Leaves(compiler, recipe), swaps, self._short_sums).getrf
        self.potrf = Cholesky(compiler, self.footprint, self._short_sums.update, triangular).potrf
        householder = Householder(compiler, self.footprint, products, elementwise)
        self.geqrt, self.banding = householder.geqrt, Banding(self.footprint, products, householder, elementwise).reduce
        self.chase = Chase(compiler, self.footprint, elementwise).chase
        self.unchase = unchaser(compiler, self.footprint, products, elementwise).unchase
        self.secular = Secular(compiler, recipe.items)
        self.scale = elementwise.scale
        self.widen = Widening(compiler, recipe.items).widen
        maps = Maps(compiler, recipe.items)
        self.map = maps.map
        self.take = Taking(compiler, recipe.items, maps).take
        self.reduce = Reductions(compiler, self.footprint.reductions).reduce

    def multiplier(self, levels: int, accepted: Report | None, precise: bool) -> Multiplier:
        return self.precise if precise else self

    @cached_property
    def precise(self) -> "Kernels":
        """The same launchers, but products and solves keep their sums short, as `potrf` always does."""
        kernels = copy.copy(self)
        kernels.multiply, kernels.trsm = self._short_sums.multiply, self._short_sums.trsm
        return kernels
