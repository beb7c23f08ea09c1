"""Newton's method for a sum of per-row equations. No test in it depends on units."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import NotConvergedError, NotEstimableError
from zamrobust.models.algebra.qr import Basis

# Newton's method needs far fewer of either if there is a root near the start.
_MOST_STEPS = 100
_MOST_HALVINGS = 30
# Past this, standard errors would keep fewer than five digits.
_WORST_CONDITION = 1e11
_CONVERGED, _STALLED = 1e-10, 1e-6
# After these numbers of Jacobians, look for parameters that are running off to infinity.
_SLOW = (3, 6, 12)
_SINGULAR = (
    "The equations do not determine every parameter: their Jacobian is singular. Look for a "
    "redundant parameter, a step function or a variable that needs centring, or try another start."
)


class Root(NamedTuple):
    theta: Floats
    terms: Floats
    """Each row's equations there, before weighting."""
    weights: Floats
    """Zero also for rows whose equations vanish as some parameters go to infinity."""
    jacobian: Floats
    inverse: Floats
    """The Jacobian's pseudo-inverse."""
    basis: Basis
    """The directions in θ that the equations determine, and those that they leave free."""
    scale: Floats
    """About a standard error of each parameter."""
    accurate: bool
    """Whether the Jacobian is well conditioned in the directions that it determines."""

    def require_determined(self) -> None:
        """Raise if a parameter is redundant. One that is infinite is allowed."""
        if self.basis.null.size and self.weights.all():
            raise NotEstimableError(_SINGULAR)


class Solver(NamedTuple):
    """Solves weights @ terms_at(θ) = 0. `jacobian_at(θ, weights)` is that sum's derivative."""

    terms_at: Callable[[Floats], Floats]
    jacobian_at: Callable[[Floats, Floats], Floats]

    def linearize(self, theta: Floats, terms: Floats, weights: Floats) -> Root:
        """The pseudo-inverse is taken after balancing the Jacobian's rows and columns."""
        jacobian = self.jacobian_at(theta, weights)
        if not np.isfinite(jacobian).all():
            raise NotConvergedError("The derivatives of the equations are not finite.")
        balanced, scales = jacobian, np.ones((2, len(jacobian)))
        for _ in range(8):
            sizes = np.sqrt([np.abs(balanced).max(axis=1), np.abs(balanced).max(axis=0)])
            scales *= np.where(sizes > 0, sizes, 1)
            balanced = jacobian / np.outer(*scales)
        left, values, right = np.linalg.svd(balanced)
        kept = values > 1e-13 * values[0]
        transform = right[kept].T / values[kept] / scales[1][:, None]
        inverse = transform @ left[:, kept].T / scales[0]
        scale = np.sqrt(weights @ np.square(terms @ inverse.T)) + 1e-4 * np.abs(theta)
        basis = Basis(transform, right[~kept].T, scales[1])
        accurate = bool((values[kept] * _WORST_CONDITION > values[0]).all())
        scale = np.where(scale > 0, scale, 1)
        return Root(theta, terms, weights, jacobian, inverse, basis, scale, accurate)

    def solve(self, weights: Floats, start: Floats | Root) -> Root:
        """From a guess, or from the root for other weights.

        A Jacobian costs a pass for each parameter, so it is reused while the steps shrink quickly.
        """

        def step_from(terms: Floats) -> tuple[Floats, float]:
            step = -at.inverse @ (weights @ terms)
            return step, float(np.linalg.norm(step / at.scale))

        fresh, jacobians = not isinstance(start, Root), 0
        if isinstance(start, Root):
            at = start
        else:
            at = self.linearize(start, self.terms_at(start), weights)
        for _ in range(_MOST_STEPS):
            step, length = step_from(at.terms)
            after = length
            if length > _STALLED and fresh and jacobians in _SLOW:
                with suppress(NotConvergedError):
                    return self._limit(at, step)
            if length > _CONVERGED:
                for _ in range(_MOST_HALVINGS if fresh and length > _STALLED else 1):
                    terms = self.terms_at(at.theta + step)
                    if (shorter := step_from(terms)[1]) < length:
                        at, after = at._replace(theta=at.theta + step, terms=terms), shorter
                        break
                    step = step / 2
            if fresh and after == length:
                if length > _STALLED:
                    break
                return self._confirmed(at)
            fresh = after > length / 4 or after <= _CONVERGED
            if fresh:
                at, jacobians = self.linearize(at.theta, at.terms, weights), jacobians + 1
        raise NotConvergedError(
            "The equations were not solved. They may have no finite solution, or need a better "
            "start."
        )

    def _limit(self, at: Root, step: Floats) -> Root:
        """The root without the rows whose equations vanish far along `step`, as in a separated
        logit. Raises unless they still vanish at that root, which then solves for them too."""
        far = at.theta + 40 * step
        sizes, terms = 1e-12 * np.abs(at.terms), np.abs(self.terms_at(far))
        vanish = (at.weights > 0) & (terms <= sizes).all(axis=1) & sizes.any(axis=1)
        weights = np.where(vanish, 0, at.weights)
        if vanish.any() and weights.any():
            # Only the part of the step that the other rows do not see is followed.
            _, null, norms = self.linearize(at.theta, at.terms, weights).basis
            if null.size:
                root = self.solve(weights, at.theta + 40 * null @ (step * norms @ null) / norms)
                if (np.abs(root.terms[vanish]) <= 1e3 * sizes[vanish]).all():
                    return root
        raise NotConvergedError("No rows' equations vanish.")

    def _confirmed(self, root: Root) -> Root:
        """Return the root once a finite difference has confirmed its Jacobian."""
        if not root.accurate or (root.basis.null.size and not self._is_flat(root)):
            raise NotConvergedError(_SINGULAR)
        move = 1e-3 * root.scale * (2 + np.cos(np.arange(len(root.theta))))
        change = root.weights @ (self.terms_at(root.theta + move) - root.terms)
        if not np.abs(root.inverse @ (change - root.jacobian @ move) / move).max() < 0.1:
            raise NotConvergedError(
                "The equations are not smooth at their solution, or have only gone flat as a "
                "parameter ran off to infinity."
            )
        return root

    def _is_flat(self, root: Root) -> bool:
        """Whether the equations hold at the root, and a step away along its free directions."""
        _, null, norms = root.basis
        free = null @ (2 + np.cos(np.arange(null.shape[1]))) / norms
        moved = self.terms_at(root.theta + free / np.abs(free / root.scale).max())
        allowed = 1e-6 * (root.weights @ np.abs(root.terms) + np.abs(root.jacobian) @ root.scale)
        return all((np.abs(root.weights @ terms) <= allowed).all() for terms in (root.terms, moved))
