"""Fits the multipliers and the frame of the sphere lemma for whole groups."""

import numpy as np

from zamrobust.bounds.budget import MOST_STORED, Work
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.groups import GroupBounds, GroupForms, GroupSphere
from zamrobust.bounds.check.sign.shells import Shell, SphereBound
from zamrobust.bounds.find.sign.sweep import Tuning
from zamrobust.bounds.find.sign.whitening import group_scatter
from zamrobust.bounds.find.worst_shifts import next_multiplier

_MULTIPLIER_TRIES = 3
_LEAST_SPREAD = 1e-4  # keeps the frame well conditioned
_SETUP_ROUNDS = 2
_TYPICAL_WORK = 1.2e5
# Added to both sides of a ratio of chances, which is then 1 for a group that is never deleted.
_NO_CHANCE = 1e-9


def group_round_cost(groups: float, width: int) -> float:
    """One eigendecomposition for each group, in rounds of the bound for rows."""
    return max(groups * (width + 3) ** 2 * (1 + width / 50) / _TYPICAL_WORK, 0.15)


class GroupTuner:
    """For up to `most` groups, in coordinates that suit `count`."""

    def __init__(self, relaxation: Relaxation, count: int, most: int, work: Work) -> None:
        geometry, self._work = relaxation.geometry, work
        groups, width = geometry.units.count, geometry.span.shape[1]
        require(max(groups, geometry.cells.count) * (width + 1) ** 2 <= MOST_STORED)
        work.spend(_SETUP_ROUNDS * group_round_cost(groups, width))
        forms = GroupForms(relaxation, most)
        ranks = (count * np.geomspace(0.5, 1.5 * width + 1, 8)).astype(int)
        self._bounds = GroupBounds(forms, group_scatter(forms.forms[:, 1:, 1:], count), ranks)
        self.rays, self.gram = self._bounds.rays, self._bounds.gram

    def fit(self, shell: Shell, tuning: Tuning) -> SphereBound:
        (offsets, moved), width = self._bounds.gains(shell), len(self.gram)
        slopes = shell.radius * self._bounds.gradients
        # ξ = frame·(1, noise) has the mean and covariance of the worst shifts.
        frame = np.eye(width + 1)
        frame[1:, 0] = tuning.shifts.centre
        frame[1:, 1:] = np.linalg.cholesky(tuning.shifts.spread + _LEAST_SPREAD * np.eye(width))
        depths = np.ones(len(offsets)) if tuning.depths is None else tuning.depths.copy()
        rank, tried = min(tuning.count, len(offsets)), list[tuple[float, float]]()
        multiplier = tuning.multiplier or 0.5 * abs(np.partition(offsets + moved, -rank)[-rank])
        for _ in range(_MULTIPLIER_TRIES):
            lifts = (multiplier - offsets - depths * slopes).clip(0)
            sphere = GroupSphere(self._bounds, shell, multiplier, lifts, frame)
            self._work.spend(group_round_cost(len(sphere.active), width))
            rising, lifted = sphere.vectors * (sphere.values > 0)[:, None], lifts[sphere.active] > 0
            chances = (rising[:, 0] ** 2).sum(axis=1)
            # The best lift makes |δ| average 1 in the cases where the group is deleted.
            lengths = chances - (rising * (sphere.constraint @ rising)).sum(axis=(1, 2))
            ratios = np.clip((chances + _NO_CHANCE) / (lengths + _NO_CHANCE), 0.5, 2)
            depths[sphere.active] *= np.where(lifted | (ratios < 1), ratios, 1) ** 0.3
            tried.append((multiplier, float(np.where(lifted, lengths, chances).sum())))
            multiplier = next_multiplier(tried, tuning.count)
            if abs(tried[-1][1] - tuning.count) < 0.15 * tuning.count:
                break
        tuning.depths, tuning.multiplier = depths, multiplier
        return sphere.bound()
