"""Files that R wrote, against R's own `lm` on the same data."""

import json
import shutil
import subprocess

import pytest

from zamrobust.cli import main

SCRIPT = r"""
set.seed(1)
n <- 60
d <- data.frame(y = rnorm(n), x = rnorm(n), id = 1:n, age = sample(20:70, n, TRUE) + 0)
pick <- function(values) sample(values, n, TRUE)
d$rank <- factor(pick(c("lo", "mid", "hi")), c("lo", "mid", "unused", "hi"), ordered = TRUE)
d$sparse <- factor(pick(c("a", "b", "f", NA)), letters[1:6])
d$gaps <- addNA(factor(pick(c("p", "q", NA))))
d$word <- pick(c("", "Bogot\u00e1", 'a "b" c', NA))
d$flag <- pick(c(TRUE, FALSE, NA))
d$count <- pick(c(1:5, NA))
d$day <- as.Date("2020-01-01") + pick(c(0, 10, 45, 400, NA))
d$moment <- as.POSIXct(d$day)
d$scaled <- scale(d$age)
d$named <- I(setNames(d$age, paste0("n", 1:n)))
write.table(d[c("word", "y", "x")], "spaces.txt")
write.table(d[c("y", "word", "x")], "tabs.txt", sep = "\t")
write.csv2(d[c("y", "word", "x")], "european.csv")
d$summed <- C(factor(pick(1:3)), contr.sum)
d$odd <- structure(d$age, class = "float16")
d$wide <- cbind(d$x, d$age)
d$nested <- data.frame(a = 1:n)
d$things <- rep(list(sum, function(a) a, globalenv(), quote(a + b), 1i, NULL), n / 6)
d$bytes <- as.raw(1:n)
d$blobs <- structure(rep(list(as.raw(c(24, 0)), raw(), NULL), n / 3), ptype = raw(), class = "blob")
d$big <- 3e9 * pick(c(-2:3, NA))
d$coded <- d$ranged <- replace(d$age, 1:9, c(-99, -98, -97))
saved <- d

# The packages bit64 and haven store their columns like this.
halves <- rbind(d$big %% 2^32, d$big %/% 2^32)
halves[, is.na(d$big)] <- c(0, 2^31)
bytes <- as.raw(outer(256^(0:3), c(halves) %% 2^32, function(place, it) it %/% place %% 256))
saved$big <- structure(readBin(bytes, "double", n, endian = "little"), class = "integer64")
spss <- c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
saved$coded <- structure(d$coded, na_values = c(-99, -98), labels = c(No = -99), class = spss)
saved$ranged <- structure(d$ranged, na_range = c(-Inf, -97), class = spss)
d$coded[d$coded < -97] <- NA
d$ranged[d$ranged < 0] <- NA
saveRDS(structure(saved, class = c("tbl_df", "tbl", "data.frame")), "data.rds")
for (way in c("bzip2", "xz")) saveRDS(saved, paste0(way, ".rds"), compress = way)
saveRDS(saved, "plain.rds", compress = FALSE)
saveRDS(d[1:2], "ascii.rds", ascii = TRUE)

for (line in readLines("models")) {
  parts <- strsplit(line, ";")[[1]]
  fit <- lm(as.formula(parts[1]), d[eval(str2lang(parts[2]), d) %in% TRUE, ])
  cat(nobs(fit), sprintf("%.15g", coef(summary(fit))["x", 1:2]), "\n")
}
"""
TERMS = ["rank", "factor(rank)", "as.numeric(sparse)"]
TERMS += ["sparse", "gaps", "word", "flag", "count"]
TERMS += ["day", "as.numeric(day)", "factor(day)", "scaled", "named", "big", "coded", "ranged"]
MODELS = [("y ~ x", "x > -9"), ("y ~ x + moment", "x > -9"), ("y ~ x", "day > '2020-01-20'")]
MODELS += [("y ~ x + as.numeric(day)", "day > as.Date('2020-01-05')")]
MODELS += [("y ~ x", "as.Date(day) > '2020-01-20'")]
MODELS += [("y ~ x", "rank > 'lo' & id != 7"), *((f"y ~ x * {it}", "x > -9") for it in TERMS)]


@pytest.fixture(scope="module")
def from_r(tmp_path_factory):
    pytest.importorskip("rdata")
    if shutil.which("Rscript") is None:
        pytest.skip("R is not installed")
    folder = tmp_path_factory.mktemp("r")
    (folder / "models").write_text("".join(f"{formula};{rows}\n" for formula, rows in MODELS))
    (folder / "write.R").write_text(SCRIPT)
    done = subprocess.run(["Rscript", "write.R"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = (list(map(float, line.split())) for line in done.stdout.splitlines())
    return folder, dict(zip(MODELS, lines, strict=True))


def run(capsys, path, formula, *options):
    quick = ["--param", "x", "--method", "amip", "--format", "json"]
    status, captured = main(["audit", str(path), formula, *quick, *options]), capsys.readouterr()
    if status:
        return captured.err
    [audit] = json.loads(captured.out)["audits"]
    return [audit["nobs"], audit["estimate"], audit["se"]]


@pytest.mark.parametrize(("formula", "rows"), MODELS)
def test_a_column_means_what_it_does_in_r(from_r, capsys, formula, rows):
    folder, fits = from_r
    found = run(capsys, folder / "data.rds", formula, "--subset", rows, "--id", "id")
    assert found == pytest.approx(fits[formula, rows], rel=1e-7), found


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("summed", "contrasts of its own"),
        ("odd", "class 'float16'"),
        *((name, "one number or word") for name in ("wide", "nested", "things", "bytes")),
    ],
)
def test_a_column_whose_meaning_would_be_lost(from_r, capsys, name, message):
    assert message in run(capsys, from_r[0] / "data.rds", f"y ~ x + {name}")


@pytest.mark.parametrize("name", ["spaces.txt", "tabs.txt", "european.csv"])
def test_text_with_row_names(from_r, capsys, name):
    folder, fits = from_r
    assert run(capsys, folder / name, "y ~ x") == pytest.approx(fits[MODELS[0]])


@pytest.mark.parametrize("name", ["bzip2.rds", "xz.rds", "plain.rds", "ascii.rds"])
def test_other_ways_to_save(from_r, capsys, name):
    folder, fits = from_r
    assert run(capsys, folder / name, "y ~ x") == pytest.approx(fits[MODELS[0]])
