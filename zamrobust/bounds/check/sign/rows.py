"""The ray and sphere lemmas when single rows are deleted."""

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, row_slices
from zamrobust.bounds.check.kernel.eigenvalues import largest_eigenvalue
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.kernel.sphere import Parabola, Quadratic, majorise
from zamrobust.bounds.check.sign.coordinates import KeptSquares
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import Intercepts
from zamrobust.bounds.check.sign.shells import RayBounds, Shell, SphereBound
from zamrobust.models.algebra.qr import weighted_gram


class RowBounds:
    """The ray lemma for up to `most` rows.

    `joint` tightens the slack by the joint cell lemma, and `spectral` the gradient by one more
    pass over the design. `tabled` is as for `Intercepts`.
    """

    def __init__(
        self,
        relaxation: Relaxation,
        kept: KeptSquares,
        most: int,
        tabled: Bools | None = None,
        *,
        joint: bool = False,
        spectral: bool = False,
    ) -> None:
        geometry, plus, coordinates = relaxation.geometry, relaxation.plus, kept.coordinates
        require(geometry.units.groups is None and geometry.has_basis_of(coordinates.geometry))
        self.relaxation, self.kept = relaxation, kept
        self.intercepts = Intercepts(geometry.cells, plus, most, tabled)
        unmoved = np.zeros(geometry.cells.count)
        falls = self.intercepts.totals(relaxation.influence, unmoved, most, joint=joint)
        gradient = best_totals(np.abs(plus) * np.sqrt(coordinates.squares), most)
        if spectral and len(coordinates.gram):
            widest = largest_eigenvalue(weighted_gram(coordinates.rows, plus**2))  # Λ
            widest *= 1 + geometry.rounding
            gradient = np.minimum(gradient, np.sqrt(widest * np.arange(most + 1)))
        if not geometry.cells.empty:
            gradient += np.sqrt(best_totals(coordinates.coupling, most) * self.intercepts.gains())
        slack = relaxation.total - falls
        self.rays = RayBounds(relaxation, slack, gradient, kept.least_eigenvalues(most))


class RowSphere:
    """The sphere lemma for rows: a parabola for each row makes one quadratic for all sets."""

    def __init__(self, bounds: RowBounds, shell: Shell) -> None:
        self._bounds, self._shell = bounds, shell
        self.shifts = shell.radius * np.sqrt(bounds.kept.coordinates.cell_squares)  # ζ
        self.highest = np.empty(len(bounds.relaxation.plus))
        """Each row's highest gain, which is at an end of its range, as no curvature is negative."""
        for rows in row_slices(len(self.highest), len(Parabola._fields)):
            (constant, slope, curvature), reach = self.gains(rows)
            self.highest[rows] = constant + reach * (np.abs(slope) + reach * curvature)

    def gains(self, rows: Ints | slice) -> tuple[Parabola, Floats]:
        """What deleting each row adds to J, apart from B and crowding, and the reach of its s."""
        relaxation, kept, shell = self._bounds.relaxation, self._bounds.kept, self._shell
        constant = shell.discount * relaxation.influence[rows]
        gain = Parabola(constant, -2 * relaxation.plus[rows], kept.curvatures[rows])
        return gain, shell.radius * np.sqrt(kept.coordinates.squares[rows])

    def bound(self, rows: Ints, slopes: Floats, curvatures: Floats, most: int) -> SphereBound:
        """From the parabolas of some `rows`, in rising order. Those of the others are 0."""
        bounds, shell, coordinates = self._bounds, self._shell, self._bounds.kept.coordinates
        require(rows.shape == slopes.shape == curvatures.shape and rows.dtype.kind == "i")
        width, excesses = len(coordinates.gram), self.highest.copy()
        require(rows.ndim == 1 and (np.diff(rows, prepend=-1, append=len(excesses)) > 0).all())
        constant = -shell.discount * bounds.relaxation.total
        quadratic = Quadratic(-(shell.radius**2) * coordinates.gram, np.zeros(width), constant)
        for block in row_slices(len(rows), width):
            at = rows[block]
            gain, reach = self.gains(at)
            parabolas, excesses[at] = majorise(gain, slopes[block], curvatures[block], reach)
            error = rounding(len(rows) + width) * (parabolas.size(reach) + gain.size(reach))
            parabolas = parabolas._replace(constant=parabolas.constant + error)
            terms = Quadratic.sum_of(parabolas, coordinates.rows[at], shell.radius)
            quadratic = quadratic.plus(terms)
        totals = bounds.intercepts.totals(excesses, self.shifts, most, joint=True)
        totals += shell.radius**2 * bounds.kept.crowding(most)
        return SphereBound(bounds.rays, shell, quadratic, totals)
