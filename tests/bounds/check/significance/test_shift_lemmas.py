"""The lemmas on the controls and the shifts, against true values. See support/expansions.py."""

import numpy as np
import pytest
from support.expansions import holds
from support.projections import apply, norms, turned, weighted_controls
from support.t_statistics import one_hot

from zamrobust.bounds.check.significance.gram_bound import GramBounds
from zamrobust.bounds.check.significance.shifts import Shift


def largest(gram):
    return np.linalg.eigvalsh(gram).max(initial=0)


def root(gram):
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(values.clip(0))


def test_cells_and_the_anchor_are_what_the_proof_assumes():
    def lemma(case):
        kinds, statistic, kept = case.kinds, case.kinds.statistic, case.expansion.kept
        controls = weighted_controls(case.example)
        basis = np.linalg.pinv(controls)

        def outside(columns):
            return norms((columns - controls @ (basis @ columns)).T)

        members = kinds.cells.codes[:, None] == np.arange(kinds.cells.count)
        loadings = kinds.cells.loading[:, None] * members
        yield "own", outside(loadings) * kinds.own, 0
        real = np.arange(kinds.cells.count) > 0
        assert (kinds.loose == real & ~kinds.own).all()
        assert (kinds.levels <= kinds.own).all()
        several = [((members.T @ it) > 0).sum(axis=1) > 1 for it in case.clusterings]
        assert (kinds.nested == kinds.own & ~np.any(several, axis=0)).all()
        assert (kinds.spanning == kinds.own & ~kinds.nested).all()
        shared = real & (((members.T @ one_hot(case.example.units)) > 0).sum(axis=1) > 1)
        assert (kinds.shared == shared).all() and (kinds.moving == shared | kinds.loose).all()

        before = [statistic.instrument, statistic.regressor, statistic.outcome]
        after = np.column_stack([case.a, case.x, case.anchor.outcome])
        yield "differs by controls", outside(after - np.column_stack(before)), 0
        centred = np.column_stack([after, case.expansion.rows])
        keeps_some = kept @ members > 0
        means = np.where(keeps_some, kept[:, None] * loadings, loadings).T @ centred
        yield "centred", np.abs(means[kinds.own]), 0
        yield (
            "z is as it was in loose cells",
            np.abs(loadings.T @ case.expansion.rows)[kinds.loose],
            0,
        )
        yield "scores sum to zero", abs(kept @ (case.a * case.e)), 0
        yield "the fit", np.abs((kept * controls.T) @ after), 1e-2

    holds(lemma)


def test_the_gram_bound():
    def lemma(case):
        kinds, branch, expansion = case.kinds, case.branch, case.expansion
        basis, units = kinds.span.basis, case.example.units
        identity = np.eye(basis.shape[1])
        if not len(identity):
            return
        yield "at least I", 1, np.linalg.eigvalsh(case.true.gram)[:, 0]
        inverse = np.linalg.inv(case.true.gram)
        yield "at least I − 2H", 0, np.linalg.eigvalsh(inverse - identity + 2 * expansion.half_loss)
        least = np.linalg.eigvalsh(case.grams[0].matrix)[0]
        yield "ε", 4 * (case.kinds.geometry.rounding + 1e-6) / least, expansion.error

        bounds, free = GramBounds(kinds, branch), ~np.isin(range(units.max() + 1), branch.settled)
        gone = basis[np.isin(units, branch.dropped)]
        whole = (1 - kinds.rounding) * identity - gone.T @ gone
        within = case.true.kept[..., None] * basis - case.true.cells @ (
            turned(case.true.cells) @ basis
        )
        for axes in (identity, case.rng.uniform(1, 4) * (identity + 0.3 * np.tri(len(identity)))):
            rows, metric = basis @ axes, np.linalg.inv(axes @ axes.T)
            of_units, of_cells = (
                np.array([largest(rows[codes == it].T @ rows[codes == it]) for it in range(count)])
                for codes, count in [(units, len(free)), (kinds.cells.codes, kinds.cells.count)]
            )
            shared = (of_cells * kinds.shared)[kinds.cells.codes]
            coupling = np.bincount(units, kinds.cells.loading**2 * shared)
            sizes, dropped = free * (of_units + coupling), coupling[branch.dropped].sum()
            if axes is identity:
                bound, lost = (
                    bounds.plain()[0],
                    (dropped + np.sort(sizes)[-branch.free :].sum()) * identity,
                )
            else:
                levels = free * (coupling - 1).clip(0)
                slopes = ((sizes - 1).clip(0) - levels) / of_units.clip(1e-100)
                lost = (basis.T * slopes[units]) @ basis
                bound, lost = (
                    bounds.in_metric(axes)[0],
                    lost + (branch.free + dropped + levels.sum()) * metric,
                )
            yield "below the truth", 0, np.linalg.eigvalsh(turned(within) @ within - bound.matrix)
            yield "the formula", np.abs(whole - lost - bound.matrix), 1e-7

    assert holds(lemma)["at least I"] > 0.99
    holds(lemma, designs=["pairs", "panel"], number=8)


def test_shift_lengths():
    def lemma(case):
        true, kinds, expansion, at = case.true, case.kinds, case.expansion, case.true.at
        couplings = [norms(norms(true.slope_means) * it) for it in (kinds.spanning, kinds.loose)]
        yield "spanning ζ", couplings[0], expansion.spanning_coupling[at]
        yield "loose ζ", couplings[1], expansion.loose_coupling[at]
        yield "moving ζ", norms(norms(true.slope_means)), expansion.moving_coupling[at]
        if expansion.tables:
            squares = expansion.tables.total(expansion.slope_means**2, kinds.moving)
            assert expansion.moving_coupling**2 == pytest.approx(squares)
        controls = weighted_controls(case.example)
        leak = np.linalg.pinv(kinds.span.basis.T @ controls @ np.linalg.pinv(controls))
        whitening = np.linalg.inv(root(case.grams[0].matrix)).T
        leak = (leak - kinds.span.basis) @ whitening
        yield "M", np.sqrt(largest(leak.T @ leak)), expansion.leak + 1e-7
        for vector in (case.e, case.rng.normal(size=len(case.e))):
            shift, means, lengths = (
                Shift(expansion, vector),
                true.means(vector),
                case.views[0].of(vector),
            )
            start = (expansion.kept * vector) @ true.z
            parts = norms(start) + norms((true.kept * vector) @ true.z - start)
            parts += (np.abs(means) * norms(true.slope_means)).sum(axis=1)
            gradient, radius, loose = shift.gradient[at], shift.radius[at], shift.loose_means[at]
            margin = expansion.error * norms(vector)
            yield "π", norms(true.gradient(vector)), parts + margin, gradient
            spanning, nested = norms(means * kinds.spanning), norms(means * kinds.nested)
            if tables := expansion.tables:
                squares = tables.total(shift.table**2, kinds.loose)
                assert shift.loose_means**2 == pytest.approx(squares)
                crossed = tables.total(shift.table * expansion.slope_means, kinds.moving)
                assert shift._rest == pytest.approx(norms(start) + margin + crossed)
            yield "loose means", norms(means * kinds.loose), loose
            yield "R", lengths.radius, (gradient + np.hypot(gradient, loose)) / 2, radius
            unnested = np.sqrt(gradient**2 + loose**2 + spanning**2)
            yield "ρ°", lengths.unnested, unnested, shift.unnested[at]
            yield "ρ", lengths.whole, np.hypot(shift.unnested[at], nested), shift.whole[at]
            spanning += radius * expansion.spanning_coupling[at]
            yield "spanning", lengths.spanning, spanning, shift.spanning[at]
            loose = np.hypot(expansion.leak * radius, loose + radius * expansion.loose_coupling[at])
            yield "N", lengths.loose, loose, shift.loose[at]
            least = true.sums(vector**2) - shift.whole[at] ** 2 - margin * norms(vector)
            yield (
                "squares",
                shift.least_squares()[at],
                least.clip(0),
                true.covariance(vector, vector),
            )

    assert min(holds(lemma, exact=["R", "N"]).values()) > 0.4


def test_shift_directions():
    def lemma(case):
        true, expansion, width = case.true, case.expansion, case.true.z.shape[1]
        vector = case.e + 0.02 * case.rng.normal(size=len(case.e))
        image = case.rng.normal(size=(1, width)) * case.rng.choice([0.2, 5])
        shift, half_loss, norm = Shift(expansion, vector), expansion.half_loss, norms(image)
        if case.seed % 2:
            # With R this large, the bound by directions is the smaller one.
            shift.loose_means = shift.loose_means + 1
        formula = norm * shift.radius[true.at]
        if width and not case.kinds.loose.any():
            start = (expansion.kept * vector) @ true.z
            changed = ((true.kept * vector) @ true.z - start) @ (image - image @ half_loss).T
            crossed = (np.abs(true.means(vector)) * norms(true.slope_means)).sum(axis=1)
            rest = norms(start) + crossed + expansion.error * norms(vector)
            unknown = norms(image @ root(half_loss)) * np.sqrt(largest(half_loss))
            unknown = (unknown + norm * expansion.error) * shift.gradient[true.at]
            formula = np.minimum(formula, norms(changed) + norm * rest + unknown)
            # With R out of the way, the checker's bound is the formula in its own sums.
            gram, free = image.T @ image, Shift(expansion, vector)
            free.loose_means = free.loose_means + 1e9
            axes = root(gram + expansion.error * norm**2 * np.eye(width))
            rows = expansion.rows @ (axes - half_loss @ axes)
            unknown = np.sqrt(largest(axes.T @ half_loss @ axes) * largest(half_loss))
            stated = free._changed(rows, norms(rows)) + norm * free._rest
            stated += (unknown + norm * expansion.error) * free.gradient
            assert free.image(gram) == pytest.approx(stated, 1e-7)
        true_image = norms(apply(image, true.of(vector).slopes))
        yield "image", true_image, formula, shift.image(image.T @ image)[true.at]

    assert holds(lemma)["image"] > 0.9


def test_the_estimates_shift():
    def lemma(case):
        true, refit, at, seen = case.true, case.refit, case.true.at, case.views[1]
        error = seen.error * (1 + norms(case.a)) * (1 + norms(case.x))
        least = true.sums(case.a * case.x) - seen.a.whole * seen.x.whole - error
        distance, (a, x, e) = (
            case.expansion.distance,
            (refit.instrument, refit.regressor, refit.residual),
        )
        stated = (distance.least(case.a * case.x) - a.whole * x.whole)[at] - error
        assert refit.denominator[at] == pytest.approx(stated)
        yield "D", refit.denominator[at], least, true.covariance(case.a, case.x)
        error *= 1 + norms(case.e) + abs(case.anchor.estimate)
        top = np.abs(true.sums(case.a * case.e)) + seen.a.whole * seen.e.whole + error
        stated = (distance.furthest(case.a * case.e) + a.whole * e.whole)[at] + error
        assert seen.move == pytest.approx(stated / refit.denominator[at])
        yield "Δ", np.abs(case.move), top / refit.denominator[at], seen.move
        yield "R", norms(true.of(case.moved).slopes), seen.moved.radius, refit.radius[at]
        error = error * (1 + seen.move) * (1 + seen.a.radius) * (1 + seen.moved.radius)
        yield "rounding", error, seen.rounding

    assert holds(lemma, exact=["R", "rounding"])["Δ"] > 0.9
