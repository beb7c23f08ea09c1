"""Formulas and subsets drawn from a grammar give the numbers of R's `lm`, or are refused.

Set ZAMROBUST_FORMULA_SEEDS=20 for a longer sweep.
"""

import os
import random
import re
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import zamrobust as zr

SEEDS = range(int(os.environ.get("ZAMROBUST_FORMULA_SEEDS", "1")))
CASES = 400
ROWS = 150

pytestmark = [
    pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient"),
    pytest.mark.filterwarnings("ignore:invalid value encountered"),
]

# A word in braces is drawn again. Operands stand without parentheses, to test precedence.
# The first three choices of each kind end the recursion.
GRAMMAR = {
    "whole": [
        *("a", "small", "an", "b", "age", "{logical}", "{whole} + {whole}", "{whole} * {whole}"),
        *("{whole} - {k}", "{whole} %% {k}", "{k} * {whole} %/% {k}", "-{whole} %/% {k}"),
        *("({condition}) + ({condition})", "({whole})", "as.integer({number})", "as.numeric(f)"),
        *("as.numeric(factor(f))", "abs({whole})", "{k} * !{logical}", "round(xn)", "sign(xn)"),
        *("pmin({whole}, {whole})", "ifelse({condition}, {whole}, {whole})", "as.numeric(o)"),
    ],
    "number": [
        *("z", "xn", "zn", "{whole}", "{number} + {number}", "{number} * {number}", "({number})"),
        *("{number} - {number} / {k}", "-({number})^2", "abs({number})", "log1p(abs({number}))"),
        *("log(age)", "sqrt({logical})", "exp({logical})", "log(xn)", "pmax({number}, {number})"),
        *("ifelse({condition}, {number}, {number})", "ifelse(is.na(xn), 0, xn)", "zn %% {k}"),
        *("xn - mean(xn, na.rm = TRUE)", "zn / max(zn, na.rm = TRUE)", "as.numeric(day) / 100"),
        *("as.numeric(day - as.Date('2003-01-01'))", "1.0 * big * big / 1e18", "2^-a"),
    ],
    "logical": ["L", "Ln", "is.na(zn)", "({condition})"],
    "condition": [
        *("{logical}", "xn {order} 0.3", "an {equal} 2", "{number} {order} 0.37", "!{condition}"),
        *("{whole} {order} {whole}", "{whole} {equal} {k}", "{condition} & {condition}"),
        *("{condition} | {condition}", "!({condition})", "({condition}) {equal} {logical}"),
        *("{text} {equal} {label}", "{text} %in% c({label}, {label})", "g {order} {label}"),
        *("{whole} %in% c(1, 3)", "an %in% 2:3", "an %in% c(1, NA)", "is.na({number})", "b & an"),
        *("g {equal} f", "o {order} 'mid'", "day {order} '2003-06-01'", "a {equal} '2'"),
        *("factor(an) {equal} {k}", "factor(a) %in% c('1', '3')", "xor({logical}, {logical})"),
        *("{text} {equal} {k}", "ifelse({condition}, {logical}, {logical})", "{logical} == TRUE"),
    ],
    "text": ["g", "f", "g", "ifelse({condition}, g, 'west')", "factor(g)"],
    "label": ["'east'", "'north'", "'west'"],
    "order": ["<", ">", "<=", ">="],
    "equal": ["==", "!=", "=="],
    "k": ["2", "3", "2", "5"],
    "factor": [
        *("g", "f", "Ln", "o", "factor(an)", "factor(({whole}) %% 3)", "I({condition})"),
        *("factor({condition})", "relevel(factor(g), 'north')", "ifelse({condition}, 'p', 'q')"),
        *("cut({number}, c(-Inf, 0.37, 2.37, Inf))", "cut(xn, 3)", "factor(an, levels = c(3, 1))"),
    ],
    "term": [
        *("I({number})", "{factor}", "I({condition})", "I({whole})", "log1p({logical})", "zn"),
        *("scale({number})", "poly(z, 2)", "bs(xn, df = 4)", "bs(z)", "offset(({number}) / 50)"),
        *("{factor} * I({number})", "x * {factor}", "{factor}:{factor}", "{factor} / zn"),
    ],
    "outcome": ["y", "yn", "y", "I(y + ({number}) / 50)", "I(yn > 0)", "log(abs(yn))"],
    "formula": [
        *("{outcome} ~ x + {term}", "{outcome} ~ x + {term} + {term}", "{outcome} ~ {term} + x"),
        *("{outcome} ~ x + I({number}) + -1", "{outcome} ~ x + ({factor} - 1)", "y ~ x + z - xn"),
    ],
}

LM = """
library(splines)
invisible(Sys.setlocale("LC_COLLATE", "C"))
d <- read.csv("data.csv")
d$f <- factor(d$f, c("west", "unused", "east", "north", "south"))
d$o <- factor(d$o, c("low", "mid", "high"), ordered = TRUE)
d$day <- as.Date(d$day)
cases <- read.csv("cases.csv")
fitted <- function(formula, subset, weights) {
  call <- bquote(lm(.(as.formula(formula)), d, subset = .(str2lang(subset))))
  if (weights) call$weights <- quote(w)
  fit <- eval(call)
  design <- model.matrix(fit)[if (weights) fit$weights > 0 else TRUE, , drop = FALSE]
  identified <- qr(design[, colnames(design) != "x", drop = FALSE])$rank < fit$rank
  c(nobs(fit), if (identified) coef(summary(fit))["x", 1:2] else c(NA, NA))
}
found <- Map(function(...) tryCatch(fitted(...), error = function(e) rep(NA, 3)),
             cases$formula, cases$subset, cases$weights)
write.csv(do.call(rbind, unname(found)), "lm.csv", row.names = FALSE)
"""


def drawn(kind, rng, depth=0):
    template = rng.choice(GRAMMAR[kind][: 3 if depth > 3 else None])
    return re.sub(r"\{(\w+)\}", lambda word: drawn(word[1], rng, depth + 1), template)


def columns_of_every_type(seed):
    rng = np.random.default_rng(seed)

    def holed(values):
        return pd.Series(values).mask(rng.random(ROWS) < 0.08)

    x, z, xn, zn, noise = rng.normal(size=(5, ROWS))
    regions = ["west", "unused", "east", "north", "south"]
    data = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "xn": holed(xn),
            "zn": holed(zn).astype("Float64"),
            "y": x + z + xn + noise,
            "yn": holed(x - zn + noise),
            "a": rng.integers(1, 4, ROWS),
            "b": rng.integers(0, 3, ROWS).astype("uint8"),
            "an": holed(rng.integers(0, 4, ROWS)).astype("Int64"),
            "small": rng.integers(-100, 100, ROWS).astype("int8"),
            "age": rng.integers(18, 70, ROWS).astype("int16"),
            "big": rng.integers(10**9, 10**10, ROWS),
            "L": rng.random(ROWS) < 0.5,
            "Ln": holed(pd.array(rng.random(ROWS) < 0.5, "boolean")),
            "g": holed(rng.choice(["east", "north", "south", "west"], ROWS)),
            "f": holed(pd.Categorical.from_codes(rng.choice([0, 2, 3, 4], ROWS), regions)),
            "o": holed(
                pd.Categorical.from_codes(rng.integers(0, 3, ROWS), ["low", "mid", "high"], True)
            ),
            "day": holed(pd.Timestamp("2002") + pd.to_timedelta(rng.integers(0, 999, ROWS), "D")),
            "w": holed(rng.random(ROWS) * (rng.random(ROWS) < 0.7)),
        }
    )
    data.attrs["contrasts"] = {"o": "Poly"}
    return data.set_axis(rng.permutation(ROWS))


def from_r(data, cases, folder):
    written = data.assign(
        **{it: data[it].map({True: "TRUE", False: "FALSE"}) for it in ("L", "Ln")}
    )
    written.to_csv(folder / "data.csv", index=False, na_rep="NA")
    cases.fillna("NULL").astype({"weights": int}).to_csv(folder / "cases.csv", index=False)
    (folder / "lm.R").write_text(LM)
    subprocess.run(["Rscript", "lm.R"], cwd=folder, capture_output=True, check=True)
    return pd.read_csv(folder / "lm.csv").to_numpy()


def from_us(data, formula, subset, weights):
    options = {"subset": None if pd.isna(subset) else subset, "weights": "w" if weights else None}
    fit = zr.ols(formula, data, **options)
    fit.influence("x")  # This refuses a coefficient that is not identified.
    return fit.nobs, fit.params["x"], fit.bse["x"]


@pytest.mark.parametrize("seed", SEEDS)
def test_equal_or_refused(seed, tmp_path):
    if not shutil.which("Rscript") and not os.environ.get("ZAMROBUST_REQUIRE_SHARED"):
        pytest.skip("Rscript is not installed")
    rng, data = random.Random(seed), columns_of_every_type(seed)
    cases = pd.DataFrame(
        {
            "formula": drawn("formula", rng),
            "subset": drawn("condition", rng, 1) if rng.random() < 0.5 else None,
            "weights": rng.random() < 0.2,
        }
        for _ in range(CASES)
    )
    different, refused, equal = [], [], 0
    for case, expected in zip(
        cases.itertuples(index=False), from_r(data, cases, tmp_path), strict=True
    ):
        if np.isnan(expected).any():
            continue
        try:
            found = from_us(data, *case)
        except zr.ZamrobustError as error:
            refused.append((*case, str(error)))
            continue
        if np.allclose(found, expected, rtol=1e-6, atol=1e-9):
            equal += 1
        else:
            different.append((*case, found, expected))
    print(f"{equal} equal, {len(refused)} refused", *refused, sep="\n")
    assert not different, "\n".join(map(str, different))
    assert equal > 0.75 * CASES and len(refused) < 0.1 * (equal + len(refused))


@pytest.mark.skipif(not shutil.which("Rscript"), reason="Rscript is not installed")
def test_spellings_outside_the_grammar(tmp_path):
    terms = [
        *("round(age / 20, 1)", "round(-age / 200, digits = 2)", "round(age, -1)"),
        *("factor(0.1 * a + 0.1 * b + 0.1 * an)", "I(z * (small > sum(a, b) / 9))"),
        *("I(z > var(z))", "I(round(z) %in% -1:0)", "I(age %in% (20:40))", "cut(z, -2:2)"),
        *("I(a == (1 | 2))", "I(as.Date(age, origin = '1960-01-01') > '1960-02-01')"),
        "I(as.Date(ifelse(L, '2003-01-01 18:00', '2003-01-02 06:00')) > '2003-01-01')",
        *("I(a %/% ifelse(b == 0, NA, b))", "I(factor(a * 110000) == 110000)"),
    ]
    data = columns_of_every_type(0)
    cases = pd.DataFrame({"formula": f"y ~ x + {it}", "subset": None, "weights": 0} for it in terms)
    for case, expected in zip(cases.to_numpy(), from_r(data, cases, tmp_path), strict=True):
        assert from_us(data, *case) == pytest.approx(expected, rel=1e-9), case


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("I(a %/% b > 1)", "divides by zero"),
        ("I(a %/% an > 1)", "divides by zero"),
        ("as.integer(big)", "integers end at"),
        ("I(factor(a * 100000) == 100000)", r"as 1e\+05"),
        ("I(factor(a * 100000) %in% c(7, 200000))", r"as 2e\+05"),
        ("I(L || Ln)", "single values"),
        ("I(L && Ln)", "single values"),
    ],
)
def test_what_depends_on_storage_or_on_the_version_of_r_is_refused(term, cause):
    with pytest.raises(zr.InputError, match=cause):
        zr.ols(f"y ~ x + {term}", columns_of_every_type(0))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dask_frame_gives_the_numbers_of_memory(seed):
    frames = pytest.importorskip("dask.dataframe")
    rng, data = random.Random(seed), columns_of_every_type(seed)
    data.attrs.clear()
    partitioned, compared = frames.from_pandas(data, npartitions=3, sort=False), 0
    for _ in range(15):
        formula = drawn("formula", rng) + rng.choice(["", " + C(g)"])
        options = {"subset": drawn("condition", rng, 1), "weights": "w", "cluster": "age"}
        options = {name: it for name, it in options.items() if rng.random() < 0.4}
        with suppress(zr.ZamrobustError):
            ours, theirs = (zr.ols(formula, it, **options) for it in (data, partitioned))
            ours.influence("x")
            assert list(ours.params.index) == list(theirs.params.index), (formula, options)
            numbers = [[it.nobs, it.params["x"], it.bse["x"]] for it in (ours, theirs)]
            assert np.allclose(*numbers, rtol=1e-6), (formula, options)
            compared += 1
    assert compared > 7
