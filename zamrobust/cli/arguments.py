"""The commands and their options."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from zamrobust import __version__
from zamrobust.errors import InputError

_STATUSES = (
    "Exit status: 0 done; 2 a mistake in the arguments or the data; 3 a replication does not match "
    "its reference figures; 4 a study's data are missing; 5 the script failed; 130 interrupted; "
    "141 broken pipe."
)
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
TEXT_OPTIONS = (
    "sheet",
    "sep",
    "encoding",
    "decimal",
    "thousands",
    "skip_rows",
    "rows",
    "na_values",
    "exact_text",
)
LIKELIHOODS = ("logit", "probit", "poisson")


def given(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Options that were left out keep the library's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def refuse_options(args: Namespace, names: Iterable[str], reason: str) -> None:
    """An option that has no effect is refused, so that nobody believes it had one."""
    for name in given(args, names):
        flag = "huber-t" if name == "t" else name.replace("_", "-")
        raise InputError(f"--{flag} {reason}.")


def _character(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1:
        raise ArgumentTypeError(f"{text!r} is not one character")
    return character


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is unknown; try cp1252, latin-1 or utf-16") from None


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _add_model(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        choices=["ols", "iv", "huber", *LIKELIHOODS],
        help="default: ols, or iv for an IV formula",
    )
    add("--subset", metavar="CONDITION", help="fit only these rows, as in 'year > 2002'")
    add("--weights", metavar="COLUMN", help="weight the rows")
    add(
        "--cov-type",
        metavar="TYPE",
        help="nonrobust (default), robust (HC1), HC0 to HC3, cluster, CRV3 (jackknife) or HAC",
    )
    add("--cluster", metavar="COLUMN", help="cluster on one or two columns", **_MANY)
    add("--absorb", metavar="COLUMN", help="fixed effects", **_MANY)
    add(
        "--use-t",
        action=BooleanOptionalAction,
        help="critical values from Student's t (the default for classical errors only)",
    )
    add(
        "--small-sample",
        action=BooleanOptionalAction,
        help="the small-sample correction of clustered errors (on by default)",
    )
    add("--maxlags", type=_count, metavar="N", help="the lags of HAC errors")
    add("--huber-t", dest="t", type=float, metavar="T", help="Huber's threshold (default: 1.345)")


def _add_question(parser: ArgumentParser, default: str, targets: str) -> None:
    add = parser.add_argument_group("the audit").add_argument
    add(
        "--param",
        metavar="NAME",
        help=f"coefficients (default: {default}), patterns such as 'treat*', expressions such as "
        "'a - b' or 'exp(a) - 1', or 'marginal_effect(a)'. One that starts with a minus needs a "
        "space: '-a / (2 * b)'",
        **_MANY,
    )
    add(
        "--joint",
        metavar="NAME",
        nargs="+",
        action="append",
        help="the Wald test of these coefficients or contrasts; repeat it for another test",
    )
    add("--anderson-rubin", metavar="NAME", help="that test of the endogenous regressors", **_MANY)
    add("--first-stage-below", type=float, metavar="F", help="the first-stage F against this value")
    add("--common-set", metavar="TARGET", help="one set that meets this target in every audit")
    add("--adjust", metavar="METHOD", help="one set that no result survives, by holm, fdr_bh, ...")
    add(
        "--targets",
        metavar="TARGET",
        help=f"any of sign, significance, both and half (default: {targets})",
        **_MANY,
    )
    add("--level", type=float, help="the confidence level (default: 0.95)")
    add("--null", type=float, metavar="VALUE", help="the value to cross (default: 0)")
    add(
        "--wild-bootstrap",
        action="store_true",
        help="judge significance by the wild cluster bootstrap",
    )
    add("--draws", type=_count, metavar="N", help="the bootstrap's draws (default: 9999)")
    add("--seed", type=_count, metavar="N", help="the bootstrap's seed (default: 0)")
    add("--unit", metavar="COLUMN", help="drop and count whole groups")
    add("--max-share", type=float, metavar="SHARE", help="the most to drop (default: 0.2)")
    add("--method", choices=["search", "amip"], help="amip: the linear approximation alone")
    add("--certify", action="store_true", help="spend much more work on lower bounds")


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the file").add_argument
    add("--id", metavar="COLUMN", help="label rows by these (default: by number, from 1)", **_MANY)
    add("--scheduler", metavar="ADDRESS", help="read Parquet on this Dask cluster")
    add = parser.add_argument_group("text files and workbooks, if they leave doubt").add_argument
    add("--sheet", metavar="NAME", help="default: the one that holds the model's columns")
    add("--sep", type=_character, metavar="CHAR", help="between fields, such as ';' or tab")
    add("--decimal", type=_character, metavar="CHAR", help="the decimal mark, such as ','")
    add("--thousands", type=_character, metavar="CHAR", help="the thousands separator")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1251 or cp932")
    add("--skip-rows", type=_count, metavar="N", help="lines to skip above the header")
    add(
        "--rows", type=_count, metavar="N", help="read only the first N rows, to leave out a footer"
    )
    add(
        "--na-values",
        metavar="TEXT",
        help="what means missing, beside an empty cell (default: NA, N/A, NaN, NULL, #N/A and "
        "Stata's . and .a to .z)",
        **_MANY,
    )
    add(
        "--exact-text",
        action="store_const",
        const=True,
        help="accept labels that differ only in case, spacing or a final full stop as different",
    )


def _add_output(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the output").add_argument
    add(
        "--format",
        choices=["text", "csv", "json", "markdown", "latex", "html"],
        help="default: by the ending of --output, or else text",
    )
    add("--list-rows", action="store_true", help="write CSV with a line for each dropped row")
    add("--output", "-o", type=_path, metavar="FILE", help="default: standard output")
    add("--force", action="store_true", help="replace an existing file")


def _add_replication(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("study", help="microcredit, cash-transfers, huber, oregon or all")
    add(
        "--data",
        type=_path,
        metavar="PATH",
        help="a folder of the studies' files, or oregon_puf.zip (default: the folder in "
        "ZAMROBUST_DATA, or else a checksummed download)",
    )
    add("--format", choices=["text", "csv"], default="text", help="default: text")
    add("--out", type=_path, metavar="DIR", help="also write tables, plots and report.html here")
    add("--force", action="store_true", help="replace existing files in DIR")
    add("--certify", action="store_true", help="spend much more work on lower bounds")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="zamrobust",
        description="How few observations overturn a regression, which ones, and how many "
        "provably cannot.",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", action="version", version=f"zamrobust {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, about: str) -> ArgumentParser:
        return commands.add_parser(
            name, help=about, description=about, epilog=_STATUSES, allow_abbrev=False
        )

    _add_output(command("demo", "Audit a result of the RAND health insurance experiment, offline."))
    audit = command("audit", "Fit regressions to a file, and audit them.")
    audit.usage = "%(prog)s FILE FORMULA [FORMULA ...] [--param NAME] [options]"
    audit.add_argument(
        "file",
        type=_path,
        metavar="FILE",
        help=".csv, .tsv, .txt, .xlsx, .dta, .sav, .rds, .parquet or a Parquet folder",
    )
    audit.add_argument(
        "formula",
        nargs="+",
        metavar="FORMULA",
        help="'y ~ treat + factor(region)', 'y1 + y2 ~ treat' for two outcomes, or "
        "'y ~ x + [d ~ z]' for IV. It is run as Python code",
    )
    _add_question(audit, default="all", targets="the first three")
    for add_options in (_add_model, _add_reading, _add_output):
        add_options(audit)
    run = command("run", "Run a Python script unchanged, and audit every fit that it makes.")
    run.usage = "%(prog)s SCRIPT [--param NAME ...] [options] [-- the script's arguments]"
    run.add_argument("script", type=_path, metavar="SCRIPT", help="it is run as by python SCRIPT")
    _add_question(run, default="the instrumented regressor, or else the first", targets="all")
    _add_output(run)
    _add_replication(command("replicate", "Reproduce a published audit from its data."))
    return parser


def parse(argv: Sequence[str]) -> Namespace:
    """For `run`, what follows `--` is the script's."""
    end = argv.index("--") if "--" in argv and argv[0] == "run" else len(argv)
    args = build_parser().parse_args(argv[:end])
    args.script_arguments = list(argv[end + 1 :])
    return args
