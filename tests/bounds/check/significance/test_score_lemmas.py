"""The lemmas on a sandwich's scores, against true values. See support/expansions.py."""

from contextlib import suppress
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from support import expansions
from support.expansions import holds
from support.projections import norms, turned
from support.t_statistics import ERRORS, POWERS, one_hot

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.significance.intercept_scores import InterceptLoads, intercept_scores
from zamrobust.bounds.check.significance.leverage_inflation import Inflation, Leverages
from zamrobust.bounds.check.significance.sandwich_errors import linear_remainder, score_direction
from zamrobust.bounds.check.significance.score_change import ScoreChange, given

SANDWICHES = ERRORS[1:]


def spectral(matrices):
    return np.linalg.svd(matrices, compute_uv=False).max(axis=-1, initial=0)


def summed_by(tables, call):
    """What `call` returns if every sum over the cells is 0, and the tables that it sums."""
    with patch.object(tables, "total", return_value=np.zeros(128)) as total:
        return call(), [each.args[0] for each in total.call_args_list]


def test_linear_scores():
    def lemma(case):
        true, kinds, weights = case.true, case.kinds, case.example.term_weights
        try:
            w, length = score_direction(case.anchor, weights)
        except UnprovableError:
            return
        start = case.anchor.kept * case.a * case.e
        pairs = zip(weights, case.clusterings, strict=True)
        kernel = sum(weight * clusters @ clusters.T for weight, clusters in pairs)
        yield "σ*", abs(start @ kernel @ start - length**2), 0
        yield "w", np.abs(case.products @ (w * length - kernel @ start)), 0
        yield "hides Δ", abs(case.anchor.dot(w * case.a, case.x)), 0
        sizes = np.abs(w)
        slopes = spectral(np.sqrt(sizes)[:, None] * true.z)
        cells = np.sqrt((sizes * (kinds.spanning | kinds.loose)[true.codes]).max())

        def weighted(it):
            by_parts = slopes * it.radius + cells * np.hypot(it.loose, it.spanning)
            return np.minimum(by_parts, np.sqrt(sizes.max()) * it.unnested)

        def formula(view):
            shares = np.abs(true.sums(w * case.a * case.x))
            if view is case.views[1]:
                shares = case.expansion.distance.furthest(w * case.a * case.x)[true.at]
            shares += view.of(w * case.x).whole * view.a.whole
            return (
                view.of(w * case.a).unnested * view.moved.unnested
                + weighted(view.a) * (weighted(view.e) + view.move * weighted(view.x))
                + view.move * shares
                + view.rounding * sizes.max()
            )

        gap = np.abs(true.covariance(case.a, w * case.e) - case.products @ w)
        yield "E", *case.chain(gap, formula, linear_remainder(case.refit, w))

    assert holds(lemma, SANDWICHES, exact=["E"])["E"] > 0.5


class Scores:
    """u − m = X + U + Y for one clustering, row by row."""

    def __init__(self, case, term):
        true, self.clusters, kept = case.true, case.clusterings[term], case.anchor.kept
        units = one_hot(case.example.units)
        self.whole = (((self.clusters.T @ units) > 0).sum(axis=1) == 1).all()
        of_a, of_e = true.of(case.a), true.of(case.moved)
        self.by_a, self.by_e = of_a.slopes @ true.z.T, of_e.slopes @ true.z.T
        self.a, self.e = case.a - self.by_a, case.moved - self.by_e
        self.n_a, self.n_e = of_a.intercepts, of_e.intercepts
        self.intercepts = self.n_a * self.n_e - self.a * self.n_e - self.e * self.n_a
        self.linear_intercepts = -case.a * self.n_e - case.moved * self.n_a
        self.shares = (kept * case.a * case.x) @ self.clusters
        self.shares -= 0 if self.whole else self.shares.mean()
        self.linear = -(kept * (case.a * self.by_e + case.moved * self.by_a)) @ self.clusters
        self.linear -= case.move[:, None] * self.shares
        self.product = true.kept * (kept if self.whole else 1) * self.by_a * self.by_e
        self.product = self.product @ self.clusters
        self.change = (case.products - kept * case.a * case.e) @ self.clusters


def each_clustering(lemma):
    def each(case):
        for term in range(len(case.clusterings)):
            yield from lemma(case, term, Scores(case, term))

    return each


def stated_length(case, change, scores):
    """The score change's formula in the checker's own bounds, with the shifts at the last point."""
    distance, pieces = case.expansion.distance, change._pieces
    owners, homes = pieces.within(distance.units), pieces.within(change._clusters)
    carried = pieces.sums(np.where(case.anchor.kept, -1, 1) * case.a * case.e)
    width, (product, rest) = given(change.widths(), 127), change.product_and_rest()
    steady, most = change.linear() + product, np.abs(carried) + width
    if scores.whole:
        squares = distance.changed_sum(owners.sums(most**2))
    else:
        ends = np.maximum(carried + width, 0), np.minimum(carried - width, 0)
        squares = distance.squared_sums(homes, distance.split(owners.codes), *ends)
        crossed = distance.changed_sum(owners.sums(most * homes.spread(given(change.sizes, 127))))
        squares = squares + 2 * np.minimum(np.sqrt(squares) * steady, crossed)
    return np.sqrt(squares + steady**2) + rest + case.refit.rounding


def test_the_score_change():
    lumped = []

    def lemma(case, term, scores):
        true, kept, at, z = case.true, case.anchor.kept, case.true.at, case.true.z
        change, clusters = ScoreChange(case.refit, term, case.points, False), scores.clusters
        of_a, of_x, of_e = (
            clusters.T @ ((kept * it)[:, None] * z) for it in (case.a, case.x, case.e)
        )

        def linear(view):
            return (
                spectral(of_a) * view.moved.radius
                + (spectral(of_e) + view.move * spectral(of_x)) * view.a.radius
                + view.move * norms(scores.shares)
            )

        yield "linear", *case.chain(norms(scores.linear), linear, change.linear())
        directed = ScoreChange(case.refit, term, case.points, True).linear()[at]
        yield "directed", norms(scores.linear), directed, change.linear()[at]

        squares = spectral(clusters.T[..., None] * z) ** 2
        by_row = clusters @ squares * (kept if scores.whole else 1)
        weighted = np.sqrt(by_row.max() * (1 + norms(norms(true.slope_means)) ** 2))
        product = lambda view: view.a.radius * view.moved.radius * weighted  # noqa: E731
        stretch = by_row.max() * (1 + case.expansion.moving_coupling**2)
        radii = case.refit.instrument.radius * case.refit.radius
        assert change.product() == pytest.approx(radii * np.sqrt(stretch))
        yield "product", *case.chain(norms(scores.product), product, change.product())

        def sizes(view, of_a, of_x, of_e, shares, squares):
            a, e, move = (it[:, None] for it in (view.a.radius, view.moved.radius, view.move))
            by_a = norms(of_e) + move * norms(of_x) + e * squares
            return e * norms(of_a) + a * by_a + move * np.abs(shares)

        def on_grid(products):
            return np.array([given(products, point) for point in at])

        steady = scores.linear + scores.product
        size = [sizes(view, of_a, of_x, of_e, scores.shares, squares) for view in case.views]
        yield "sizes", np.abs(steady), *size, on_grid(change.sizes)

        pieces = one_hot(change._pieces.codes)
        sums = [pieces.T @ (it[:, None] * z) for it in (case.a, case.x, case.e)]
        sums += [(case.a * case.x) @ pieces, scores.whole * spectral(pieces.T[..., None] * z) ** 2]
        moves = (1 - kept) @ pieces > 0 if scores.whole else 1
        widths = [moves * sizes(view, *sums) for view in case.views]
        gap = scores.a * scores.e - case.a * case.e - (not scores.whole) * scores.by_a * scores.by_e
        yield "widths", moves * np.abs(gap @ pieces), *widths, on_grid(change.widths())

        signs = np.sign((true.kept - kept) @ pieces)
        carried, homes = signs * ((case.a * case.e) @ pieces), (pieces.T @ clusters) > 0
        ends = [(side * carried + np.abs(signs) * widths[1]).clip(0) @ homes for side in (1, -1)]
        seen, clustering = case.views[1], (term, case.points, scores.whole)
        apart = np.array([change.product(), intercept_scores(case.refit, *clustering)])[:, at]
        together = intercept_scores(case.refit, *clustering, products=False)[at]
        together += seen.a.whole * seen.moved.whole
        better = case.kinds.loose.any() & (together < apart.sum(axis=0))
        product, rest = np.where(better, [0 * together, together], apart)
        assert np.array(change.product_and_rest())[:, at] == pytest.approx(
            np.array([product, rest])
        )
        lumped.append(better.any())
        direct, steady = norms(np.maximum(*ends)), change.linear()[at] + product
        crossed = (np.abs(carried) + np.abs(signs) * widths[1]) @ homes * size[1]
        crossed = np.minimum(direct * steady, crossed.sum(axis=1)) * (not scores.whole)
        total = np.sqrt(direct**2 + 2 * crossed + steady**2) + rest + seen.rounding
        yield "total", norms(scores.change), total, change.length()[at]
        last = ScoreChange(case.refit, term, [127], False)
        assert last.length() == pytest.approx(stated_length(case, last, scores))

    exact = ["linear", "sizes", "widths"]
    assert min(holds(each_clustering(lemma), SANDWICHES, exact=exact).values()) > 0.5
    assert any(lumped)


@pytest.mark.parametrize("products", [True, False])
def test_intercept_scores(products):
    def lemma(case, term, scores):
        true, kinds, tables, seen = case.true, case.kinds, case.expansion.tables, case.views[1]
        rows = true.kept * (scores.intercepts if products else scores.linear_intercepts)
        bound = intercept_scores(case.refit, term, case.points, scores.whole, products)[true.at]
        if tables is None:
            yield "Y", norms(rows @ scores.clusters), bound
            return
        loads, cells = (
            InterceptLoads(case.refit, tables, term, scores.whole, products),
            turned(true.cells),
        )
        meets = (true.codes == np.arange(len(kinds.own))[:, None]) @ scores.clusters > 0
        unnested = kinds.loose | (meets.sum(axis=1) > 1) | (not products)
        of_a, of_e, of_x = (
            norms(cells * it @ scores.clusters) * unnested for it in (case.a, case.e, case.x)
        )
        of_z = spectral(scores.clusters.T @ (cells[..., None] * true.z)) * unnested * products
        share = norms(cells**2 @ scores.clusters) * products
        for name, values, table in zip(
            ("Λ(a)", "Λ(e)", "Λ(x)", "Λ(z)", "φ"),
            (of_a, of_e, of_x, of_z, share),
            (*loads.loads, loads.share),
            strict=True,
        ):
            yield name, values[:, kinds.moving], case.entries(table, case.columns())

        # The rows of each moving cell in each cluster.
        members = (true.codes == np.flatnonzero(kinds.moving)[:, None])[:, None] * scores.clusters.T
        loading, loaded = kinds.cells.loading, unnested[kinds.moving, None]
        weights = members @ loading**2
        stated = np.sqrt(np.minimum(1, weights.max(axis=1, keepdims=True) / tables.kept))
        assert loads.share == pytest.approx(stated * products)
        up, down = (members @ (side * loading * case.e).clip(0) for side in (1, -1))
        sums = norms(up - down if scores.whole else np.maximum(up, down))
        longest = np.sqrt((members @ case.e**2).max(axis=1, keepdims=True))
        stated = np.minimum(longest, sums[:, None] / np.sqrt(tables.kept))
        assert loads.loads[1] == pytest.approx(stated * loaded)
        sums = (members * loading) @ true.z
        if not scores.whole:
            sums = np.einsum("cg,cgi->ci", np.sqrt(weights), members)[..., None] * true.z
        longest = spectral(members[..., None] * true.z).max(axis=1, keepdims=True)
        stated = np.minimum(longest, spectral(sums)[:, None] / np.sqrt(tables.kept))
        assert loads.loads[3] == pytest.approx(stated * loaded * products, 1e-6, 1e-9)

        def lengths(loads, mean_a, mean_e):
            (of_a, of_e, of_x, of_z, share), move = loads, seen.move[:, None]
            by_e = (of_a + seen.a.radius[:, None] * of_z + share * mean_a) * mean_e
            return by_e + (of_e + move * of_x + seen.moved.radius[:, None] * of_z) * mean_a

        def overlap(chosen):
            return (meets * (1.0 * chosen @ meets)).max(axis=1)[kinds.moving]

        def true_length(chosen):
            return norms(rows * chosen[true.codes] @ scores.clusters)

        # The checker's entries for each set, from the column that covers it.
        columns = case.columns()
        entries = [case.entries(table, columns) for table in (*loads.loads, loads.share)]
        a, x, e, slopes = (
            case.entries(table, columns)
            for table in (
                case.refit.instrument.table,
                case.refit.regressor.table,
                case.refit.residual.table,
                case.expansion.slope_means,
            )
        )
        mean_a = a + seen.a.radius[:, None] * slopes
        mean_e = e + seen.move[:, None] * x + seen.moved.radius[:, None] * slopes
        each = lengths(entries, mean_a, mean_e) * kinds.own[kinds.moving]
        crowded = overlap(kinds.own & kinds.moving)
        squares = summed_by(tables, partial(loads.of_own_cells, [127, true.at[-1]]))[1]
        squares = case.entries(squares[len(squares) // 2], columns[-1]) * kinds.own[kinds.moving]
        assert squares == pytest.approx(crowded * each[-1] ** 2)
        own = np.sqrt(each**2 @ crowded)
        own = np.minimum(own, each.sum(axis=1))
        yield "own", true_length(kinds.own), own, loads.of_own_cells(case.points)[true.at]
        roots = np.sqrt(overlap(kinds.loose)) * kinds.loose[kinds.moving]
        worst = [(roots * it).max(axis=1, keepdims=True) for it in entries]
        loose = lengths(worst, seen.a.loose[:, None], seen.moved.loose[:, None])[:, 0]
        highest = [
            tables.highest(roots[:, None] * it, kinds.loose).max(axis=0, initial=0)[true.at, None]
            for it in (*loads.loads, loads.share)
        ]
        stated = lengths(highest, seen.a.loose[:, None], seen.moved.loose[:, None])[:, 0]
        assert loads.of_loose_cells()[true.at] == pytest.approx(stated)
        yield "loose", true_length(kinds.loose), loose, loads.of_loose_cells()[true.at]
        yield "Y", norms(rows @ scores.clusters), own + loose, bound

    # In case 157, own and loose cells both move.
    assert holds(each_clustering(lemma), SANDWICHES, also=[157])["Y"] > 0.5


def test_leverage_inflation():
    def lemma(case):
        if case.example.errors not in POWERS:
            return
        true, kinds, tables, seen = case.true, case.kinds, case.expansion.tables, case.views[1]
        power, common, loading = POWERS[case.example.errors], 1.05, kinds.cells.loading
        with suppress(UnprovableError):
            leverages, a = Leverages(case.refit), true.residual(case.a)
            room = 1 - true.leverage - a**2 / norms(a)[:, None] ** 2
            room = np.where(true.kept * room > 1e-9, room, 1)
            squares, whole = leverages.least_squares[true.at, None], seen.a.whole[:, None]

            def room_left(leverage, size):
                return 1 - leverage - (size + np.sqrt(leverage) * whole) ** 2 / squares - seen.error

            def surplus(room):
                return (room**-power - common**2).clip(0)

            def sizes(vector, radius):
                radius = radius[:, None]
                return (
                    np.abs(vector) + radius * norms(true.z) + seen.error * (norms(vector) + radius)
                )

            yield "no score", np.abs(case.products[:, ~leverages.scored]), 0
            fixed = leverages.scored & ~kinds.moving[true.codes]
            of_rows = room_left(loading**2 + norms(true.z) ** 2, np.abs(case.a))
            bound = np.array([leverages.of_rows(at) for at in true.at])
            assert bound == pytest.approx(of_rows)
            yield "rows", bound[:, fixed], of_rows[:, fixed], room[:, fixed]
            size_a = sizes(case.a, seen.a.radius)
            size_e = sizes(case.e, seen.e.radius) + seen.move[:, None] * sizes(
                case.x, seen.x.radius
            )
            excess = (surplus(of_rows) * (size_a * size_e) ** 2)[:, fixed].sum(axis=1)
            inflation = Inflation(case.refit, common)
            if tables:
                members = true.codes == np.flatnonzero(kinds.moving)[:, None]
                own, columns = kinds.own[kinds.moving], case.columns()

                def largest(values):
                    return (values[..., None, :] * members).max(axis=-1)

                slopes = case.entries(case.expansion.slope_means, columns)
                peak = largest(loading) / np.sqrt(case.entries(tables.kept, columns))
                leverage = peak**2 + (largest(norms(true.z)) + peak * slopes) ** 2
                length_a = np.sqrt(size_a**2 @ members.T) + ~own * seen.a.loose[:, None]
                length_e = np.sqrt(size_e**2 @ members.T) + ~own * seen.moved.loose[:, None]
                paired = 1 / (1 + (largest(loading) * largest(1 / loading.clip(1e-9))) ** 2)
                paired = paired * (
                    1
                    - spectral(members[..., None] * true.z) ** 2
                    - seen.error
                    - length_a**2 / squares
                )
                of_cells = np.maximum(room_left(leverage, largest(np.abs(case.a))), own * paired)
                yield "cells", of_cells, 1 - largest(1 - room)
                for line, at in enumerate(true.at):
                    table = leverages.of_cells(tables, length_a[line, :, None], at)
                    yield (
                        "cell room",
                        np.abs(case.entries(table, columns[line]) - of_cells[line]),
                        1e-9,
                    )
                mean = case.entries(case.refit.instrument.table, columns)
                mean = np.where(own, mean + seen.a.radius[:, None] * slopes, seen.a.loose[:, None])
                largest_a = np.minimum(largest(size_a) + peak * mean, length_a)
                in_cells = surplus(of_cells.clip(1e-9)) * (largest_a * length_e) ** 2
                for line, at in enumerate(true.at):
                    rest, (table,) = summed_by(tables, partial(inflation._excess_given, at))
                    assert rest[at] == pytest.approx(excess[line])
                    assert case.entries(table, columns[line]) == pytest.approx(in_cells[line])
                excess += in_cells.sum(axis=1)
            else:
                stated = [inflation._excess_given(at)[at] for at in true.at]
                assert stated == pytest.approx(excess)
            bound = inflation.excess(case.points)[true.at]
            yield "excess", (surplus(room) * case.products**2).sum(axis=1), excess, bound

    # In case 217, the length of a in a loose cell decides.
    assert holds(lemma, POWERS, number=20, also=[217])["excess"] > 0.3


def test_leverage_inflation_grows_with_the_loose_intercepts_of_both_vectors():
    """Where those dominate, a and e each grow with them, and the excess with their fourth power."""
    case, excesses = expansions.case(217), []
    for leak in (1e5, 1e6):
        with patch.object(case.expansion, "leak", leak):
            excesses.append(Inflation(case.refit, 1.0).excess(case.points)[-1])
    assert excesses[1] / excesses[0] == pytest.approx(1e4, rel=0.01)
