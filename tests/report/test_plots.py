"""The plots show the audit's numbers, whatever the names and however many rows."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

import zamrobust as zr

NAME = "$a_b^$ & 5% <i>$"


def simulate(nobs, effect=0.5):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"t": np.arange(nobs) % 2, "x": rng.normal(size=nobs)})
    return data.assign(y=effect * data.t + rng.normal(size=nobs), g=np.arange(nobs) // 10)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def audit():
    return zr.ols("y ~ t", simulate(200)).audit("t", max_share=0.3)


def points(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata()


def markers(ax):
    return {tuple(line.get_xydata()[0]) for line in ax.lines if len(line.get_xydata()) == 1}


def test_path_shows_refits_prediction_crossings_and_safe_range(audit):
    ax = audit.plot()
    refits, predicted = points(ax, "Most extreme"), points(ax, "Linear prediction")
    assert refits[0] == pytest.approx([0, audit.estimate]) and len(refits) < 45
    assert refits[refits[:, 1] < 0][0, 0] == audit["sign"].n_drop
    scores = np.sort(audit.influence.scores["estimate"])[::-1]
    assert predicted[-1, 1] == pytest.approx(audit.estimate - scores[: int(refits[-1, 0])].sum())
    assert {(audit[name].n_drop, audit[name].estimate) for name in audit} <= markers(ax)
    safe = [bar.get_paths()[0].vertices[:, 0].max() for bar in ax.collections if bar.get_hatch()]
    bounds = [audit[name].lower_bound for name in audit]
    assert safe == [bound - 1 for bound in bounds if bound > 1] != []


def test_path_can_be_cut_short(audit):
    assert points(audit.plot(max_drop=3), "Most extreme")[:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(zr.InputError, match="max_drop"):
        audit.plot(max_drop=0)


def test_under_a_bootstrap_each_plot_says_which_interval_it_draws():
    fit = zr.ols("y ~ t", simulate(120), cluster="g")
    audit = fit.audit("t", targets="sign", inference=zr.wild_bootstrap(draws=199))
    assert "Its 95% t interval" in audit.plot(max_drop=2).get_legend_handles_labels()[1]
    assert "95% bootstrap interval" in zr.AuditTable({"a": audit}).plot().get_xlabel()


def test_a_collapsed_first_stage_does_not_flatten_the_plots():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["y", "d", "z"])
    data.loc[0] = 12.0
    audit = zr.iv("y ~ [d ~ z]", data).audit("d", targets="sign")
    path, forest = audit.plot(), zr.AuditTable({"iv": audit}).plot()
    assert audit["sign"].se > 1_000
    assert np.ptp(path.get_ylim()) < 10 and np.ptp(forest.get_xlim()) < 10
    for ax in (path, forest):
        assert any("weak first stage" in text.get_text() for text in ax.texts)


def test_leverage_marks_the_dropped_rows(audit):
    residuals = sm.OLS.from_formula("y ~ t", simulate(200)).fit().resid
    marked = points(audit.plot_leverage("both"), "Dropped")
    expected = residuals[audit["both"].rows].to_numpy()
    # Rows closer than a fraction of a marker are drawn once.
    gaps = np.abs(marked[:, 1, None] - expected)
    assert gaps.min(axis=1).max() < 1e-9 and gaps.min(axis=0).max() < np.ptp(expected) / 300
    assert np.abs(marked[:, 0]) == pytest.approx(1 / 100)


def test_scores_count_every_row(audit):
    counts = [patch.get_data().values.sum() for patch in audit.plot_scores().patches]
    assert counts == [200, audit["sign"].n_drop]


def test_a_large_sample_is_thinned_and_keeps_its_outlier():
    data = simulate(150_000, effect=0.01)
    data.loc[77, ["x", "y"]] = [0.0, 40.0]
    ax = zr.ols("y ~ x", data).audit("x", targets="sign", method="amip").plot_leverage()
    drawn = np.vstack([line.get_xydata() for line in ax.lines])
    assert len(drawn) < 15_000 and drawn[:, 1].max() > 39


def test_a_style_that_uses_tex_does_not_reach_the_labels(audit):
    with pyplot.rc_context({"text.usetex": True}):
        ax = audit.plot()
    assert not any(text.get_usetex() for text in [*ax.get_legend().texts, ax.yaxis.label])
    ax.figure.canvas.draw()


def test_forest_standardizes_only_unlike_scales(audit):
    large = zr.ols("I(1000 * y) ~ t", simulate(200)).audit("t", targets="sign")
    alike, unlike = zr.AuditTable({"a": audit}), zr.AuditTable({"a": audit, "b": large})
    expected = [audit.estimate, *(audit[name].estimate for name in audit)]
    assert [x for x, _ in sorted(markers(alike.plot()), key=lambda point: point[1])] == expected
    ax = unlike.plot()
    assert "standard errors" in ax.get_xlabel()
    assert max(markers(ax))[0] == pytest.approx(audit.estimate / audit.se)
    assert max(markers(unlike.plot(standardize=False)))[0] == large.estimate
    with pytest.raises(zr.InputError, match="no audits"):
        zr.AuditTable({}).plot()


@pytest.mark.parametrize(
    "options", [{"unit": NAME}, {"method": "amip", "null": 0.6}, {"max_share": 0.001}]
)
def test_plots_draw_on_given_axes_and_names_stay_text(options, monkeypatch):
    data = simulate(100)
    results = sm.OLS(data.y, data[["t"]].assign(one=1.0).rename(columns={"t": NAME})).fit()
    audit = zr.audit(results, NAME, data=data.assign(**{NAME: data.g}), **options)
    parse = MathTextParser.parse

    def no_names(parser, text, *rest, **named):
        assert "a_b" not in text
        return parse(parser, text, *rest, **named)

    monkeypatch.setattr(MathTextParser, "parse", no_names)
    figure, grid = pyplot.subplots(4)
    plots = [audit.plot, audit.plot_leverage, audit.plot_scores, zr.AuditTable({NAME: audit}).plot]
    assert all(plot(ax=ax) is ax for plot, ax in zip(plots, grid, strict=True))
    figure.canvas.draw()
    assert len(pyplot.get_fignums()) == 1
    assert NAME.replace("$", r"\$") in grid[0].get_ylabel()


def test_the_legend_is_under_the_axes_and_extremes_are_named():
    data = simulate(200).rename(index="case {}".format)
    data.loc["case 7", "y"] = 30
    audit = zr.ols("y ~ t", data).audit("t")
    for ax in (audit.plot(), audit.plot_leverage(), audit.plot_scores()):
        ax.figure.canvas.draw()
        box = ax.get_legend().get_window_extent()
        assert box.y0 >= 0 and box.y1 <= ax.xaxis.label.get_window_extent().y0
    for ax in (audit.plot_leverage(), audit.plot_scores()):
        assert "case 7" in [text.get_text() for text in ax.texts]


def test_with_a_unit_the_points_are_groups():
    data = simulate(200)
    audit = zr.ols("y ~ x", data).audit("x", unit="g", targets="sign", max_share=0.5)
    ax, size = audit.plot_leverage(), audit["sign"].n_drop
    scores = audit.influence.scores["estimate"].groupby(data.g).sum()[audit["sign"].groups]
    assert sorted(points(ax, "Dropped").prod(axis=1)) == pytest.approx(sorted(scores))
    ax = audit.plot_scores()
    assert [patch.get_data().values.sum() for patch in ax.patches] == [20, size]
    assert ax.get_ylabel() == "Groups"


def test_an_exploding_band_stops():
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 3)), columns=["d", "y", "z"])
    data["d"] += 0.2 * data.z
    audit = zr.iv("y ~ [d ~ z]", data.assign(y=data.y + data.d)).audit("d", targets="sign")
    ax = audit.plot(max_drop=100)
    assert audit.path(sizes=[60, 80, 100]).se.max() > 20 * audit.se
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    low, high = ax.get_ylim()
    assert low < band.min() < band.max() < high and high - low < 15 * audit.se


def test_groups_without_leverage_do_not_set_the_scale():
    data = simulate(200)
    data["x"] *= np.where(data.g.isin(data.g.unique()[:5]), 1e-3, 1)
    ax = zr.ols("y ~ x | g", data).audit("x", unit="g", targets="sign").plot_leverage()
    (edge,) = (line for line in ax.lines if "off the scale" in line.get_label())
    assert 1 <= len(edge.get_xdata()) <= 5
    assert np.ptp(ax.get_ylim()) < np.ptp(ax.lines[0].get_ydata()) / 20


def assert_legible(ax):
    """Every piece of text lies within the figure, and covers no other."""
    figure = ax.figure
    figure.canvas.draw()
    low, high = sorted(ax.get_ylim())
    ticks = [it for it in ax.get_yticklabels() if low <= it.get_position()[1] <= high]
    labels = [ax.xaxis.label, ax.xaxis.offsetText, ax.yaxis.label, ax._left_title]
    texts = [it for it in [*ax.texts, *ticks, *labels] if it.get_text()]
    boxes = {it: Text.get_window_extent(it).padded(-1) for it in texts}
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []


@pytest.mark.parametrize("given", [False, True])
def test_no_text_is_cut_off_or_covered(given):
    data = simulate(700, effect=0.15).assign(y=lambda it: 1e-6 * it.y)
    data["g"] = data.g.map("Administrative District Number {}".format)
    fit = zr.ols("y ~ t", data, cluster="g")
    audit = fit.audit("t", unit="g", name="The effect of the programme on monthly earnings")
    assert audit["significance"].n_drop <= 5
    table = zr.AuditTable({"A long label for the first of the fits": audit, "B": audit})
    plots = [audit.plot, audit.plot_scores, audit.plot_leverage, table.plot]
    for plot in [*plots, fit.group_table("t").plot]:
        assert_legible(plot(ax=pyplot.subplots(layout="constrained")[1] if given else None))


def test_a_target_in_place_of_the_axes_is_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    with pytest.raises(zr.InputError, match="ax must be one matplotlib Axes, not str"):
        zr.ols("y ~ x", data).audit("x", targets="sign").plot("sign")


def test_a_function_s_own_p_value_is_shown_without_an_invented_interval():
    data = pd.DataFrame({"y": np.arange(12.0)})
    fit = zr.from_function(lambda frame: {"estimate": frame.y.mean(), "pvalue": 0.05}, data)
    audit = fit.audit(targets="sign")
    assert "p = 0.050." in str(audit) and not audit.significant
    label = zr.AuditTable({"A": audit}).plot().get_xlabel()
    assert "t statistic" in label and "interval" not in label and "standard errors" not in label
