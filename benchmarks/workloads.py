"""The jobs that are timed, each beside the host's own fit of the same model."""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import zamrobust as zr

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import recipes


class Job(NamedTuple):
    host: Callable
    """Fits the model with the host library, formula parsing included."""
    ours: Callable
    """Does the work that is timed, given the host's results."""
    design_bytes: int


@cache
def _draws(n, columns):
    rng = np.random.default_rng(n + columns)
    data = pd.DataFrame(rng.normal(size=(n, columns - 1))).add_prefix("x")
    data["g"] = rng.integers(max(n // 200, 25), size=n)
    data["firm"], data["year"] = rng.integers(n // 20, size=n), rng.integers(20, size=n)
    data["w"], data["noise"] = rng.uniform(0.5, 2, n), rng.normal(size=n)
    data["z"] = data.x0 + rng.normal(size=n)
    return data


def simulate(n, columns, robust):
    """Fragile: t is about 3. Robust: the sign of x0 needs about 5% of the rows."""
    data = _draws(n, columns)
    slope = 0.14 if robust else 3 / np.sqrt(n)
    noise = data.noise - data.x0 * (data.x0 @ data.noise) / (data.x0 @ data.x0)
    data = data.assign(y=slope * data.x0 + 0.5 * data.x1 + noise)
    return data.assign(won=1.0 * (data.y > 0)), [f"x{at}" for at in range(columns - 1)]


def _host_options(data, cov_type):
    if cov_type == "cluster":
        return {"cov_type": "cluster", "cov_kwds": {"groups": data.g.to_numpy()}}
    if cov_type == "two-way":
        return {"cov_type": "cluster", "cov_kwds": {"groups": data[["g", "year"]].to_numpy()}}
    return {"cov_type": cov_type, "cov_kwds": {"maxlags": 4} if cov_type == "HAC" else {}}


def _command_line(data, formula, columns):
    from zamrobust.cli import main

    folder = tempfile.TemporaryDirectory()
    data[["y", *columns]].to_parquet(Path(folder.name) / "data.parquet")

    def run(_):
        with contextlib.redirect_stdout(io.StringIO()):
            assert not main(["audit", f"{folder.name}/data.parquet", formula, "--param", "x0"])

    return run


def _report(results):
    from matplotlib.figure import Figure

    audit = zr.audit(results, "x0")
    figure = Figure()
    audit.plot(ax=figure.subplots())
    figure.savefig(io.BytesIO())
    return str(audit), audit.to_latex(), audit.to_html(), audit.summary()


def simulated(n, columns, robust=False, model="ols", cov_type="nonrobust", via="wrap", **options):
    data, names = simulate(n, columns, robust)
    formula = "y ~ " + " + ".join(names)
    controls, covariance = " + ".join(names[1:]), _host_options(data, cov_type)

    def ours(results):
        return zr.audit(results, "x0", data=data if model == "feols" else None, **options)

    def feols():
        import pyfixest

        return pyfixest.feols(f"{formula} | firm + year", data, vcov={"CRV1": "firm"})

    def two_stage():
        from linearmodels import IV2SLS

        return IV2SLS.from_formula(f"y ~ 1 + {controls} + [x0 ~ z]", data).fit()

    def panel():
        from linearmodels import PanelOLS

        indexed = data.assign(turn=data.groupby("firm").cumcount()).set_index(["firm", "turn"])
        model = PanelOLS.from_formula(f"{formula} + EntityEffects", indexed)
        return model.fit(cov_type="clustered", cluster_entity=True)

    host = {
        "ols": lambda: smf.ols(formula, data).fit(**covariance),
        "wls": lambda: smf.wls(formula, data, weights=data.w).fit(**covariance),
        "huber": lambda: smf.rlm(formula, data).fit(),
        "logit": lambda: smf.logit("won" + formula[1:], data).fit(disp=0, **covariance),
        "feols": feols,
        "iv": two_stage,
        "panel": panel,
    }[model]
    fit = {
        "ols": lambda: zr.ols(formula, data, cluster="g" if cov_type == "cluster" else None),
        "huber": lambda: zr.huber(formula, data),
        "feols": lambda: zr.ols(formula, data, absorb=["firm", "year"], cluster="firm"),
        "iv": lambda: zr.iv(f"y ~ {controls} + [x0 ~ z]", data, cov_type="HC0"),
    }.get(model)
    work = {
        "wrap": lambda: ours,
        "formula": lambda: lambda _: fit().audit("x0", **options),
        "command line": lambda: _command_line(data, formula, names),
        "report": lambda: _report,
    }[via]()
    return Job(host, work, 8 * n * columns)


def study(name, **options):
    case = recipes.case(name)
    return Job(case.fit, lambda results: zr.audit(results, case.param, **options), 0)


def study_huber(name):
    case = recipes.case(name)

    def host():
        return smf.rlm(case.formula, case.data, M=sm.robust.norms.HuberT(1.0)).fit()

    return Job(host, lambda results: zr.audit(results, case.param), 0)


def oregon_shape(**options):
    """22,000 weighted rows in 17 strata and 19,000 households."""
    rng, n = np.random.default_rng(0), 22_000
    household = np.append(np.arange(19_000), rng.integers(19_000, size=n - 19_000))
    stratum = rng.integers(17, size=19_000)[household]
    treat = 1.0 * (rng.random(19_000)[household] < 0.35 + stratum / 60)
    y = 1.0 * (rng.random(n) < 0.55 + 0.04 * treat)
    data = pd.DataFrame({"y": y, "treat": treat, "stratum": stratum})
    weights = np.where(rng.random(n) < 0.8, 1.0, rng.uniform(1, 3.5, n))

    def host():
        model = smf.wls("y ~ treat + C(stratum)", data, weights=weights)
        return model.fit(cov_type="cluster", cov_kwds={"groups": household})

    return Job(host, lambda results: zr.audit(results, "treat", **options), 0)


def dummies_against_absorbed():
    """Here the unit is the audit of the absorbed twin."""
    data = simulate(20_000, 4, robust=False)[0].assign(firm=lambda frame: frame.firm % 400)
    written = smf.ols("y ~ x0 + x1 + C(firm)", data).fit(**_host_options(data, "cluster"))
    twin = zr.ols("y ~ x0 + x1", data, absorb="firm", cluster="g")
    return Job(lambda: twin.audit("x0"), lambda _: zr.audit(written, "x0"), 0)


def gravity(dummies=False):
    """A Poisson gravity model of 22,588 flows, with 166 origins and 166 destinations."""
    import pyfixest as pf

    data = pd.read_csv(recipes.SHARED / "data" / "gravity.csv.gz")
    slopes = "flow ~ rta + np.log(distw) + contig + comlang_off"

    def host():
        if not dummies:
            return pf.fepois(f"{slopes} | iso_o + iso_d", data, vcov="hetero")
        model = smf.glm(f"{slopes} + C(iso_o) + C(iso_d)", data, family=sm.families.Poisson())
        return model.fit(cov_type="HC0")

    return Job(host, lambda results: zr.audit(results, "rta", data=data), 0)


def three_way_gravity(**options):
    """45 countries over 12 years, with origin-year, destination-year and pair effects."""
    import pyfixest as pf

    rng, levels = np.random.default_rng(0), [range(45), range(45), range(12)]
    data = pd.MultiIndex.from_product(levels, names=["o", "d", "t"]).to_frame(index=False)
    data = data[data.o != data.d].assign(pair=lambda frame: frame.o * 45 + frame.d)
    data["x"] = 1.0 * (rng.integers(30, size=45**2)[data.pair] < data.t)
    effects = 2 * rng.normal(size=45**2)[data.pair] + rng.normal(size=(45, 12))[data.o, data.t]
    data["y"] = rng.poisson(np.exp(0.06 * data.x + effects) * rng.gamma(4, 0.25, len(data)))
    host = partial(pf.fepois, "y ~ x | o^t + d^t + pair", data, vcov={"CRV1": "pair"})
    return Job(host, lambda results: zr.audit(results, "x", data=data, **options), 0)


def state_panel():
    """50 states over 20 years, half of which adopt a policy. The errors are random walks."""
    import pyfixest as pf

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"state": np.repeat(range(50), 20), "year": np.tile(range(20), 50)})
    data["x"] = 1.0 * (data.year >= rng.integers(2, 36, size=50)[data.state])
    data["y"] = 0.7 * data.x + 0.4 * rng.normal(size=(50, 20)).cumsum(axis=1).ravel()
    host = partial(pf.feols, "y ~ x | state + year", data, vcov={"CRV1": "state"})
    return Job(host, lambda results: zr.audit(results, "x", data=data), 0)


def _logit_job(formula, data):
    return Job(lambda: smf.logit(formula, data).fit(disp=0), lambda it: zr.audit(it, "x"), 0)


def one_rare_event():
    """30,000 rows, of which 20 form a category with one event."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=30_000), "rare": np.arange(30_000) < 20})
    data["y"] = 1 * (rng.logistic(size=30_000) < 0.115 * data.x - 2) * ~data.rare
    data.loc[0, ["y", "x"]] = 1, 2
    return _logit_job("y ~ x + rare", data)


def sparse_categories():
    """About 90 events in 40 categories."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=3000), "g": rng.integers(40, size=3000)})
    data["y"] = 1 * (rng.logistic(size=3000) < 0.45 * data.x - 3.6)
    return _logit_job("y ~ x + C(g)", data[data.groupby("g").y.transform("sum") > 0])


def jackknife(design):
    """Here the unit is the same fit and audit with ordinary clustered errors."""
    formula, param, cluster = "y ~ " + " + ".join(f"x{at}" for at in range(9)), "x0", "g"
    if design == "nlswork":
        data = pd.read_csv(next((recipes.SHARED / "data").rglob("nlswork.csv.gz")))
        formula = "ln_wage ~ msp + union + race + C(grade) + C(age) + C(birth_yr)"
        data, param, cluster = data.query("20 <= age <= 40"), "msp", "ind_code"
    else:
        data = simulate(100_000, 10, robust=False)[0]
    if design == "two-way effects":
        formula, cluster = f"{formula} | firm + year", "firm"

    def audit(cov_type):
        return zr.ols(formula, data, cluster=cluster, cov_type=cov_type, use_t=True).audit(param)

    return Job(partial(audit, "cluster"), lambda _: audit("CRV3"), 0)


def leave_one_out():
    """Here the unit is statsmodels' dfbetas."""
    data, names = simulate(5_000, 5, robust=False)
    results = smf.ols("y ~ " + " + ".join(names), data).fit()
    return Job(
        lambda: results.get_influence().dfbetas,
        lambda _: zr.valuation.leave_one_out(results, "x0"),
        0,
    )


def verdict(n, kind, cov_type="HC1"):
    """Here the unit is the audit of one coefficient of the same fit, or of each fit in a table."""
    data, names = simulate(n, 10, robust=False)
    rng, controls = np.random.default_rng(1), " + ".join(names[1:])
    # The first-stage F is about 25 with one instrument, and 18 with two.
    weak = rng.normal(size=(n, 2)) + np.outer(data.x0, [5, 3.3]) / np.sqrt(n)
    data = data.assign(z=weak[:, 0], z2=weak[:, 1])
    if kind == "common set":
        for name in ("y2", "y3"):
            own = rng.normal(size=n)
            data[name] = (0.7 * (data.y + own) + data.x0 / np.sqrt(n)).mask(rng.random(n) < 0.1)
        fits = [
            zr.ols(f"{y} ~ x0 + {controls}", data, cov_type=cov_type) for y in ("y", "y2", "y3")
        ]
        return Job(lambda: zr.audit_many(fits, "x0"), lambda table: table.common_set("sign"), 0)
    instruments, test = {
        "joint test that rejects": ("", zr.joint(["x0", "x2", "x3"])),
        "joint test that does not": ("", zr.joint(names[2:7])),
        "Anderson-Rubin": ("z", zr.anderson_rubin("x0")),
        "Anderson-Rubin, two instruments": ("z + z2", zr.anderson_rubin("x0")),
        "first stage": ("z", zr.first_stage()),
        "first stage, two instruments": ("z + z2", zr.first_stage()),
    }[kind]
    if instruments:
        fit = zr.iv(f"y ~ {controls} | x0 ~ {instruments}", data, cov_type=cov_type)
    else:
        fit = zr.ols(f"y ~ x0 + {controls}", data, cov_type=cov_type)
    return Job(lambda: fit.audit("x0"), lambda _: fit.audit(test), 0)


MILLION = partial(simulated, 1_000_000, 20)
POOR = "cash_log/poor/10"

# Name: (job, goal in host fits).
GOALS = {
    "amip, Mexico": (partial(study, "microcredit/Mexico", method="amip"), 0.5),
    "amip, cash transfers": (partial(study, POOR, method="amip"), 0.15),
    "amip, 22,000 rows, weighted, 19,000 clusters": (partial(oregon_shape, method="amip"), 1),
    "amip, 200,000 × 20": (partial(simulated, 200_000, 20, method="amip"), 0.5),
    "default, Mexico": (partial(study, "microcredit/Mexico"), 5),
    "default, cash transfers": (partial(study, POOR), 1.3),
    "default, 200,000 × 20": (partial(simulated, 200_000, 20), 2.5),
    "default, night lights": (partial(study, "nightlights"), None),
    "default, Huber on cash transfers": (partial(study_huber, POOR), 30),
    "default, 1,000,000 × 20, fragile": (MILLION, 3),
    "default, 1,000,000 × 20, fragile, clustered": (partial(MILLION, cov_type="cluster"), 3),
    "default, 1,000,000 × 20, robust": (partial(MILLION, robust=True), 8),
    "default, 1,000,000 × 20, robust, clustered": (
        partial(MILLION, robust=True, cov_type="cluster"),
        8,
    ),
    "default, pyfixest, 1,000,000 rows, 50,000 firms, 20 years": (
        partial(simulated, 1_000_000, 4, model="feols"),
        10,
    ),
    "default, pyfixest, 50 states and 20 years": (state_panel, None),
    "default, 400 dummies, against their absorbed twin": (dummies_against_absorbed, None),
    "default, fepois, gravity": (gravity, 20),
    "default, Poisson with 330 dummies, gravity": (partial(gravity, dummies=True), 2),
    "default, fepois, three-way gravity": (three_way_gravity, 20),
    "default, fepois, three-way gravity, unit=": (partial(three_way_gravity, unit="pair"), None),
    "default, logit, a category with one event": (one_rare_event, 10),
    "default, logit, 40 sparse categories": (sparse_categories, 20),
    "certify, cash transfers": (partial(study, POOR, certify=True), 40),
    "certify, 22,000 rows in strata, weighted": (partial(oregon_shape, certify=True), None),
    "certify, 1,000,000 × 20, robust": (partial(MILLION, robust=True, certify=True), 20),
    "leave-one-out, 5,000 rows, against dfbetas": (leave_one_out, 0.001),
}

VERDICTS = [
    "joint test that rejects",
    "joint test that does not",
    "Anderson-Rubin",
    "Anderson-Rubin, two instruments",
    "first stage",
    "first stage, two instruments",
    "common set",
]
GOALS |= {
    f"{kind}, {n:,} rows, against a coefficient's audit": (partial(verdict, n, kind), 3)
    for kind in VERDICTS
    for n in (1_000, 1_000_000)
}

GOALS |= {
    f"CRV3, {design}, against CRV1": (partial(jackknife, design), 3)
    for design in ("nlswork", "100,000 × 10", "two-way effects")
}

FEATURES = {
    "OLS": {},
    "OLS, robust result": {"robust": True},
    "OLS, amip": {"method": "amip"},
    "OLS, formula": {"via": "formula"},
    "OLS, command line": {"via": "command line"},
    "OLS, tables and plot": {"via": "report"},
    "OLS, sign alone": {"targets": "sign"},
    "OLS, unit=": {"unit": "g", "cov_type": "cluster"},
    "OLS, certify": {"certify": True},
    "HC1": {"cov_type": "HC1"},
    "HC3": {"cov_type": "HC3"},
    "WLS, clustered": {"model": "wls", "cov_type": "cluster"},
    "two-way clusters": {"cov_type": "two-way"},
    "HAC": {"cov_type": "HAC"},
    "IV, linearmodels": {"model": "iv"},
    "IV, formula": {"model": "iv", "via": "formula"},
    "PanelOLS": {"model": "panel"},
    "pyfixest": {"model": "feols"},
    "absorb=, formula": {"model": "feols", "via": "formula"},
    "Huber": {"model": "huber"},
    "Huber, formula": {"model": "huber", "via": "formula"},
    "logit": {"model": "logit"},
}
SHAPES = [(n, columns) for n in (1_000, 100_000) for columns in (4, 20)]
