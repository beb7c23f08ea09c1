"""How expressions are read, and their values against the delta method by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import zamrobust as zr
from zamrobust.models.derived.increasing_functions import FUNCTIONS
from zamrobust.models.derived.smooth_function import SmoothFunction
from zamrobust.question.expression_parser import parse_expression
from zamrobust.question.quantity import Contrast, resolve_expression

NAMES = [
    "Intercept",
    "educ",
    "female:educ",
    "C(g)[T.b-c]",
    "C(g)[T.d]",
    "np.log(x)",
    "I(age ** 2)",
    "first.treat",
    "Q('net pay')",
    "bin[T.(0, 5]]",
    "year::2005",
    "a-b",
    "treat[T.True]",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("educ:female + educ", {"female:educ": 1, "educ": 1}),
        ("C(g)[T.b-c]-C(g)[T.d]", {"C(g)[T.b-c]": 1, "C(g)[T.d]": -1}),
        ("factor(g)d/2 - `factor(g)b-c`", {"C(g)[T.d]": 0.5, "C(g)[T.b-c]": -1}),
        ("2*(Intercept) - log(x)", {"Intercept": 2, "np.log(x)": -1}),
        ("(I(age^2) + first.treat) * 1e-2", {"I(age ** 2)": 0.01, "first.treat": 0.01}),
        ("`net pay` - bin[T.(0, 5]] + educ", {"Q('net pay')": 1, "bin[T.(0, 5]]": -1, "educ": 1}),
        ("-year::2005 = a-b", {"year::2005": -1, "a-b": -1}),
        ("treat * 2^-1 - -2**2 * educ", {"treat[T.True]": 0.5, "educ": 4}),
        ("log(100) * educ", {"educ": np.log(100)}),
    ],
)
def test_linear_expressions_stay_contrasts(text, expected):
    quantity = resolve_expression(text, NAMES)
    assert isinstance(quantity, Contrast)
    assert np.allclose(quantity.weights, [expected.get(name, 0) for name in NAMES])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("educ / edux", "No coefficient is named 'edux'. Did you mean 'educ'"),
        ("sin(educ)", "The functions are exp"),
        ("age", "zr.marginal_effect"),
        ("educ, first.treat", "give a list"),
        ("(educ + 1", "not closed"),
        ("educ / 0", "divides by zero"),
        ("exp(educ) / 0", "divides by zero"),
        ("educ +", "neither a coefficient"),
        ("g / educ", "several coefficients"),
        ("__import__('os').getcwd()", "neither a coefficient"),
        ("(" * 500 + "educ" + ")" * 500, "nested"),
        (" * ".join(["educ"] * 500), "nonlinear steps"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        resolve_expression(text, NAMES)


@given(st.lists(st.sampled_from([*"+-*/^()[]`=,0 ", "exp(", "educ", "a-b", "2"]), max_size=9))
def test_any_text_is_read_or_refused(words):
    try:
        tree = parse_expression("".join(words), NAMES)
    except zr.InputError:
        return
    assert list(tree.walk())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_have_their_slopes_and_inverses(name):
    function, at, step = FUNCTIONS[name], 0.3, 1e-4
    below, middle, above = function.value(at + step * np.array([-1, 0, 1]))
    differences = (above - below) / (2 * step), (above - 2 * middle + below) / step**2
    assert np.allclose(function.slopes(at), differences, rtol=1e-5)
    assert np.isclose(function.inverse(middle), at)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    a, b, noise = rng.normal(size=(3, 120))
    return pd.DataFrame({"a": a, "b": b, "y": 1 + a + 0.2 * b + noise, "g": np.arange(120) % 20})


BY_HAND = {
    "a / b": lambda c, a, b: a / b,
    "100 * (exp(b) - 1)": lambda c, a, b: 100 * np.expm1(b),
    "a - b - 0.5": lambda c, a, b: a - b - 0.5,
    "plogis(Intercept + b) - plogis(Intercept)": lambda c, a, b: np.subtract(
        *special.expit([c + b, c])
    ),
    "b * a^Intercept / sqrt(1 + a^2)": lambda c, a, b: b * a**c / np.hypot(1, a),
}


@pytest.mark.parametrize("unit", [None, "g"])
@pytest.mark.parametrize("text", BY_HAND)
def test_findings_equal_the_delta_method_on_a_refit(frame, text, unit):
    def fitted(rows):
        return smf.ols("y ~ a + b", rows).fit(cov_type="cluster", cov_kwds={"groups": rows.g})

    audit = zr.audit(fitted(frame), text, unit=unit, max_share=0.5)
    found = [it for it in audit.findings.values() if it.n_drop]
    assert found
    for finding in found:
        refit, function = fitted(frame.drop(finding.rows)), lambda it: BY_HAND[text](*it)
        params = refit.params.to_numpy()
        gradient = approx_fprime(params, function, 1e-8, centered=True).ravel()
        se = np.sqrt(gradient @ refit.cov_params() @ gradient)
        assert np.allclose([finding.estimate, finding.se], [function(params), se], rtol=1e-5)
    assert pickle.loads(pickle.dumps(audit)).to_json() == audit.to_json()


def test_a_flip_through_the_pole_is_reported_as_that(frame):
    fit = zr.ols("y ~ a + b", frame)
    audit = fit.audit("a / b", targets="sign")
    assert audit["sign"].through_pole
    assert fit.drop(audit["sign"]).params["b"] < 0
    assert "(pole)" in audit.to_text()
    assert "passed through infinity" in audit.summary()
    plain = fit.audit("b / a", targets="sign")
    assert plain["sign"].through_pole is False
    assert "pole" not in plain.to_text().lower()
    assert fit.audit("exp(b) - 1")["sign"].through_pole is None


def test_an_own_estimators_pole_is_found(frame):
    pytest.importorskip("autograd")

    def equations(theta, row):
        error = row.y - 1 - theta[0] * row.a - theta[1] * row.b
        return [error * row.a, error * row.b]

    ratios = {"up": lambda theta: theta[0] / theta[1], "down": lambda theta: theta[1] / theta[0]}
    fit = zr.from_equations(equations, frame, {"a": 0, "b": 0}, quantities=ratios)
    flips = [fit.audit(it, targets="sign")["sign"].through_pole for it in ("up", "down", "a / b")]
    assert flips == [True, False, True]


@pytest.mark.parametrize(
    ("text", "null", "contrast", "its_null"),
    [("exp(b) - 1", 0, "b", 0), ("exp(a)", 2, "a", np.log(2)), ("b / a", 0.05, "b - 0.05*a", 0)],
)
def test_the_sign_inherits_its_proof(frame, text, null, contrast, its_null):
    fit = zr.ols("y ~ a + b", frame)
    derived = fit.audit(text, null=null, targets="sign")["sign"]
    linear = fit.audit(contrast, null=its_null, targets="sign")["sign"]
    assert (derived.n_drop, derived.lower_bound) == (linear.n_drop, linear.lower_bound)
    assert derived.lower_bound > 2


def test_a_constant_keeps_every_proof(frame):
    fit = zr.ols("y ~ d", frame.assign(d=1.0 * (frame.a > 0)))
    shifted, plain = fit.audit("d - 0.8"), fit.audit("d", null=0.8)
    for target in plain:
        assert shifted[target].lower_bound == plain[target].lower_bound > 2
        assert shifted[target].n_drop == plain[target].n_drop


@pytest.mark.parametrize(
    ("text", "out_of_reach", "within_reach"),
    [
        ("exp(b)", 0, 1),
        ("100 * (exp(b) - 1)", -100, 0),
        ("exp(a) + exp(b)", -1, 2),
        ("exp(a) / exp(b)", 0, 1),
        ("-1 / exp(b)", 0, -1),
        ("plogis(a)", 1, 0.5),
        ("pnorm(a) - pnorm(b)", -1, 0),
        ("a^2 + b^2", 0, 1),
        ("a^-2", 0, 1),
        ("a * a", 0, 1),
        ("-2 * a * b * a * b", 0, -1),
        ("(a - b) * (b - a)", 0, -1),
        ("(a + 1) * (a + 1) + b * tanh(b)", 0, 1),
        ("sqrt(a^2)", 0, 1),
        ("log(1 + exp(b))", 0, 1),
        ("tanh(b) * tanh(a)", 1, 0),
    ],
)
def test_a_null_that_cannot_be_crossed_is_refused(frame, text, out_of_reach, within_reach):
    fit = zr.ols("y ~ a + b", frame)
    with pytest.raises(zr.InputError, match="cannot cross the null"):
        fit.audit(text, null=out_of_reach)
    assert fit.audit(text, null=within_reach, method="amip").null == within_reach


def test_a_denominator_of_exactly_zero_is_no_flip():
    frame = pd.DataFrame({"d": [0, 0, 0, 1, 1, 1, 1], "y": [0.1, 0.2, 0.3, 0.1, 0.2, 0.3, 0.9]})
    estimand = zr.ols("y ~ d", frame).audit("Intercept / d")._subject.question.estimand
    with pytest.raises(zr.NotEstimableError, match="denominator is zero"):
        estimand.solve(np.array([6]))


def test_a_dask_frame_gives_the_same_audit(frame):
    dd = pytest.importorskip("dask.dataframe")
    fits = [zr.ols("y ~ a + b", it, cov_type="HC1") for it in (frame, dd.from_pandas(frame, 3))]
    own, parted = (it.audit("b / a", targets="significance")["significance"] for it in fits)
    assert own.n_drop == parted.n_drop
    assert np.isclose(own.amip.predicted, parted.amip.predicted)


def test_a_relative_effect_in_the_national_supported_work_experiment():
    nsw = pytest.importorskip("causaldata").nsw_mixtape.load_pandas().data.astype({"re78": float})
    audit = zr.ols("re78 ~ treat", nsw, cov_type="HC2").audit("treat / Intercept")
    for finding in audit.findings.values():
        arms = nsw.drop(finding.rows).groupby("treat").re78
        (control, treated), errors = arms.mean(), arms.sem() / arms.mean()
        expected = treated / control - 1, treated / control * np.hypot(*errors)
        assert np.allclose([finding.estimate, finding.se], expected)
    assert audit["sign"].exact


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "(a - 2*b)", "(b + 0.5)", "(-3*a)"])
    left, right = (random_expression(rng, rng.integers(depth)) for _ in range(2))
    forms = [
        f"({left} {rng.choice([*'+*/*/'])} {right})",
        f"({left}^{rng.choice([-2, -1, -0.5, 0.5, 2, 3])})",
        f"{rng.choice(['exp', 'log', 'log1p', 'sqrt', 'tanh', 'plogis', 'qnorm'])}({left})",
        f"(0.3 - 2*{left})",
    ]
    return rng.choice(forms, p=[0.4, 0.2, 0.3, 0.1])


def test_an_expression_stays_in_reach_and_crosses_a_level_only_with_a_contrast(frame):
    model, rng, crossed = zr.ols("y ~ 0 + a + b", frame).host.model, np.random.default_rng(0), 0
    functions = {"plogis": special.expit, "qnorm": special.ndtri, **vars(np)}
    for _ in range(150):
        text, points = random_expression(rng, 3), rng.normal(size=(2, 60))
        try:
            function = SmoothFunction(model, parse_expression(text, ["a", "b"]))
        except zr.DegenerateFitError:
            continue
        with np.errstate(all="ignore"):
            values = eval(text.replace("^", "**"), functions, {"a": points[0], "b": points[1]})
        points, values = points[:, np.isfinite(values)], values[np.isfinite(values)]
        least, most = function.reach()
        assert ((least - 1e-9 <= values) & (values <= most + 1e-9)).all(), text
        for level in (0.0, rng.normal()):
            if (crossings := function.crossings(level)) is None:
                continue
            leaves = function.contrasts.given @ points
            sides = np.array([weights @ leaves > at for weights, at in crossings])
            sides = sides.reshape(len(crossings), len(values))
            parted = (sides[:, :, None] != sides[:, None]).any(axis=0)
            opposite = (values[:, None] > level) & (values < level)
            assert parted[opposite].all(), (text, level)
            crossed += opposite.any()
    assert crossed > 30
