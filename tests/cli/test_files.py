"""Files as people save them: the clean file's result, or a message with the option to mend it."""

import csv
import json
import struct
import sys
import unicodedata
from datetime import time
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from zamrobust.cli import main
from zamrobust.cli.arguments import build_parser
from zamrobust.cli.column_uses import needs_of
from zamrobust.cli.requested_models import models_of
from zamrobust.cli.tables import read_table

FORMULA = "income ~ treat + age + region"
_rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "income": _rng.normal(1200, 600, 60).round(2),
        "treat": _rng.integers(0, 2, 60),
        "age": _rng.integers(20, 70, 60),
        "region": _rng.choice(["None", "Bogotá", "Sur"], 60),
        "unused": _rng.normal(size=60).round(2),
    }
)
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


def with_cell(column, value, **options):
    """The CSV with one cell of the first row changed."""
    changed = DATA.astype({column: object})
    changed.loc[0, column] = value
    return changed.to_csv(index=False, **options)


@pytest.fixture
def run(tmp_path, capsys):
    """Audits the content, and returns its size, estimate and SE, or else the error message."""

    def run(content, *options, name="data.csv", formula=FORMULA):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        quick = ["--param", "treat", "--method", "amip", "--format", "json"]
        status = main(["audit", str(path), formula, *quick, *options])
        captured = capsys.readouterr()
        if status:
            assert (status, captured.out) == (2, "")
            return captured.err
        (audit,) = json.loads(captured.out)["audits"]
        run.rows, run.notes = audit["findings"][0]["rows"], captured.err
        return audit["nobs"], audit["estimate"], audit["se"]

    return run


def read(path, formula):
    args = build_parser().parse_args(["audit", str(path), formula])
    return read_table(path, args, partial(needs_of, models_of(args).values(), args))


def expected(data=DATA, formula=FORMULA):
    fit = smf.ols(formula, data).fit()
    return pytest.approx((fit.nobs, fit.params["treat"], fit.bse["treat"]), rel=1e-9)


def saved(data=DATA, **options):
    return data.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def with_lines(changes, content=CLEAN):
    """The file with some lines, counted from 1, rewritten by functions."""
    lines = enumerate(content.splitlines(), start=1)
    return "".join(f"{changes.get(number, str)(line)}\n" for number, line in lines)


GROUPED = DATA.assign(income=DATA.income.map("{:,}".format))
GERMAN = GROUPED.assign(income=GROUPED.income.str.translate(str.maketrans(",.", ".,")))
NOTED = DATA.assign(unused=["fine"] * 59 + ['said "no", twice,\nthen yes, no, yes, no, yes'])
HARMLESS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "cp1252": CLEAN.encode("cp1252"),
    "Excel's Unicode text": saved(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n", 5) + ",,,,\n",
    "padding": CLEAN.replace(",", " , "),
    "padding before quotes": saved(NOTED, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "quoted line break": saved(NOTED),
    "apostrophes": saved(
        DATA.assign(unused=["'s-Hertogenbosch", "a", "farmers'"] * 20).iloc[:, ::-1]
    ),
    "a comment with commas above spaces": "# income, treat, age, region\n" + saved(sep=" "),
    "quotation marks as text": saved(
        DATA.assign(unused=['"a', "b"] * 30), quoting=csv.QUOTE_NONE, quotechar="~"
    ),
    "a name on two lines": saved(DATA.rename(columns={"unused": "not\nused"}).iloc[:, ::-1]),
    "trailing separators in the header": f"{HEADER},,\n" + "\n".join(LINES),
    "trailing separators": HEADER + "\n" + "".join(f"{line},\n" for line in LINES),
    "row names": DATA.to_csv(),
    "R's write.table": DATA.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_ALL),
    "decomposed accent": CLEAN.replace("á", unicodedata.normalize("NFD", "á"), 1),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "European": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "thousands commas": saved(GROUPED),
    "thousands points": saved(GERMAN, sep=";"),
    "thousands spaces": saved(GERMAN, sep=";").replace(".", "\u202f"),
    "Unicode minus": CLEAN.replace("-", "−"),
    "aligned": DATA.to_string(),
    "aligned, with decimal commas": DATA.to_string(decimal=","),
    "aligned, with gaps": DATA.assign(unused=["", "a b"] * 30).iloc[:, ::-1].to_string(),
    "aligned, with words": DATA.assign(unused="Sur del Lago").iloc[:, ::-1].to_string(),
    "aligned left, with a rule": DATA.assign(unused=["a b c", ""] * 30).to_markdown(
        tablefmt="simple", index=False, disable_numparse=True
    ),
    "title": "Household survey\n\n" + CLEAN,
    "title that names the columns": "On income and treat by age and region\n" + CLEAN,
    "sep line": "sep=;\n" + saved(sep=";"),
    "comments": "# has: id, income, treat, age, region\n" + CLEAN + "# end\n",
    "NumPy's header": "# " + CLEAN,
    "capitals": CLEAN.replace(HEADER, HEADER.upper()),
    "the exact name wins": CLEAN.replace("unused", "AGE"),
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_harmless_differences(run, kind):
    assert run(HARMLESS[kind]) == expected()


MEANS = f"{DATA.income.mean():.2f},{DATA.treat.mean():.4f},{DATA.age.mean():.2f},Mean,\n"
TOTALS = f"{DATA.income.sum():.2f},{DATA.treat.sum()},0,Total,\n"
MENDABLE = {
    "colons": (saved(sep=":"), ["--sep", ":"]),
    "UTF-16 with no mark": (CLEAN.encode("utf-16-le"), ["--encoding", "utf-16-le"]),
    "totals": (CLEAN + TOTALS, ["--rows", "60"]),
    "footer": (CLEAN + "\nSource: our survey\nAsk us\n", ["--rows", "60"]),
    "padded footer": (CLEAN + "Source: our survey,,,,\n", ["--rows", "60"]),
    "missing code": (CLEAN + "refused,1,30,Sur,0\n", ["--na-values", "refused"]),
}


@pytest.mark.parametrize("kind", MENDABLE)
def test_the_message_names_the_option_that_mends_it(run, kind):
    content, options = MENDABLE[kind]
    assert options[0] in run(content)
    assert run(content, *options) == expected()


@pytest.mark.parametrize("mark", ["", "NA", ".", ".a", "#N/A"])
def test_missing_values(run, mark):
    assert run(with_cell("age", mark)) == expected(DATA.iloc[1:])


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_a_mark_that_could_stand_for_thousands(run, mark, other):
    whole = DATA.assign(income=DATA.income.abs().round().astype(int))
    marked = whole.assign(income=[f"{v:_}".replace("_", mark) for v in whole.income])
    assert "--thousands" in run(saved(marked, sep=";"))
    assert run(saved(marked, sep=";"), "--decimal", other, "--thousands", mark) == expected(whole)
    settled = saved(marked.assign(age=DATA.age / 8), sep=";", decimal=other)
    assert run(settled) == expected(whole)


def test_a_missing_code_with_decimals(run):
    assert run(with_cell("income", "-99.00"), "--na-values", "-99") == expected(DATA.iloc[1:])


CODES = {
    "leading zeros": ["10", "010", "0010", "7"],
    "final zeros": ["1.1", "1.10", "1.2", "2.1"],
    "exponents": ["1E2", "100", "10E1", "7"],
    "long": [f"123456789012345678901{digit}" for digit in range(4)],
}


@pytest.mark.parametrize("kind", CODES)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_codes_stay_apart(run, kind, quoting):
    data = DATA.assign(site=CODES[kind] * 15)
    content, right = saved(data, quoting=quoting), expected(data, "income ~ treat + C(site)")
    assert run(content, formula="income ~ treat + C(site)") == right
    assert run(content, "--absorb", "site", formula="income ~ treat") == right


def test_one_and_one_point_zero_are_one_code(run):
    data = DATA.assign(site=["1", "1.0", "2", "2.00"] * 15)
    right = expected(data.astype({"site": float}), "income ~ treat + C(site)")
    assert run(saved(data), "--absorb", "site", formula="income ~ treat") == right


@pytest.mark.parametrize("levels", [["9", "10", "11"], ["09", "010", "11"]])
def test_levels_are_in_the_order_of_their_numbers(run, levels):
    data, formula = DATA.assign(wave=levels * 20), "income ~ treat * C(wave)"
    assert run(saved(data), formula=formula) == expected(data.astype({"wave": int}), formula)


def test_a_code_that_is_also_used_as_a_number(run):
    assert run(CLEAN, "--id", "age") == expected()
    assert "'1.1' and '1.10'" in run(
        saved(DATA.assign(age=CODES["final zeros"] * 15)), "--cluster", "age"
    )


def test_ids_are_shown_as_written(run):
    run(CLEAN)
    numbers, ids = run.rows, [f"{at:04d}" for at in range(1, 61)]
    assert run(saved(DATA.assign(id=ids)), "--id", "id") == expected()
    assert run.rows == [ids[number - 1] for number in numbers]
    ids[numbers[0] - 1] = ""
    assert run(saved(DATA.assign(id=ids)), "--id", "id") == expected()
    assert run.rows[:2] == [f"row {numbers[0]}", f"{numbers[1]:04d}"]
    assert "'id' is empty in 1 " in run.notes
    assert "is empty" in run(saved(DATA.assign(id="")), "--id", "id")


@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize("second", ['"see above', 'a 12"', "fine"])
@pytest.mark.parametrize("clean_rows", [0, 600])
def test_stray_quotation_marks_swallow_no_rows(run, sep, second, clean_rows):
    data = pd.concat([DATA] * (1 + clean_rows // 60), ignore_index=True).assign(unused="fine")
    data.loc[[clean_rows + 10, clean_rows + 40], "unused"] = '"see above', second
    result = run(saved(data, sep=sep, quoting=csv.QUOTE_NONE, quotechar="~"))
    assert result == expected(data) or f"mark in line {clean_rows + 12:,} " in result


@settings(max_examples=40)
@given(
    st.lists(st.text("ab ,;\t|'\"\né", max_size=8), min_size=3, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_free_text_never_moves_the_numbers(
    tmp_path_factory, notes, sep, quoting, decimal, encoding
):
    data = DATA[: len(notes)].assign(note=notes)[["age", "note", "income", "region"]]
    path = tmp_path_factory.mktemp("text") / "data.csv"
    written = data.assign(income=[str(value).replace(".", decimal) for value in data.income])
    written.to_csv(path, index=False, sep=sep, quoting=quoting, encoding=encoding)
    columns = ["income", "age", "region"]
    table = read(path, "income ~ age + region")
    assert table.to_numpy().tolist() == data[columns].to_numpy().tolist()


def test_na_can_be_a_place(run):
    assert run(CLEAN.replace("Sur", "NA"), "--na-values", "") == expected()


def test_a_label_spelt_two_ways(run):
    content = CLEAN.replace("Sur", "sur", 3)
    assert "'sur' (row" in run(content)
    regions = [line.split(",")[3] for line in content.splitlines()[1:]]
    assert run(content, "--exact-text") == expected(DATA.assign(region=regions))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,200.5,1,30,Sur,0\n", "Line 62 of"),
        (with_lines({2: "1,{}".format}), "Line 2 of"),
        ("Title\n\n" + with_lines({9: lambda line: line.partition(",")[2]}), "Line 11 of"),
        (with_lines({9: lambda line: line.partition(" ")[2]}, saved(sep=" ")), "Line 9 of"),
        (HEADER + "".join(f"\n{at},{line}" for at, line in enumerate(LINES)), "Line 2 of"),
        (CLEAN + '1,0,30,"Sur', "Line 62 of"),
        (with_lines({9: lambda line: line[:-7]}, DATA.to_string(index=False)), "Line 9 of"),
        (with_lines({9: "{}   7".format}, DATA.to_string(index=False)), "Line 9 of"),
        (CLEAN.replace(",Sur,", ',"Sur,'), "quotation mark"),
        (CLEAN + MEANS, "is the mean"),
        (CLEAN + TOTALS + ",,,,Source: us\n", "Row 61 of"),
        (with_lines({9: "#{}".format}), "a comment or a row"),
        (CLEAN.replace("unused", "age"), "more than one column named 'age'"),
        (CLEAN.replace("unused", "AGE").replace("age", "Age"), "'Age' and 'AGE'"),
        ("Title\n" + CLEAN.replace("income", "incomes"), "Did you mean 'incomes'"),
        (with_cell("age", "#DIV/0!"), "row 1 has '#DIV/0!'. Mend this spreadsheet error"),
        (with_cell("income", "(12.5)"), "with a minus sign"),
        (saved(DATA.assign(age=DATA.age.map("'{}'".format))), "Remove the apostrophes"),
        (with_cell("income", "12,5"), "Write them alike"),
        (saved(DATA.assign(income=DATA.income.map("${}".format))), "sign for its unit"),
        (with_lines({1: "{}\nUSD,,years,,".format}), "holds units"),
        (with_lines({9: lambda _: HEADER}), "second header"),
        (HEADER, "no rows"),
        ("", "cannot be read"),
        (None, "There is no file"),
    ],
    ids=lambda value: None if len(value or "") < 40 else "file",
)
def test_broken_files(run, content, message):
    assert message in run(content)


def test_names_that_are_not_python(run):
    content = CLEAN.replace("income", "net.income").replace("age", "âge en 2020")
    assert run(content, formula='Q("net.income") ~ treat + Q("âge en 2020") + region') == expected()
    formula = "Net.Income ~ treat + `âge en 2020` + region"
    assert run(content, formula=formula) == expected()


def test_a_dot_leaves_out_ids_and_row_names(run):
    content = DATA.drop(columns="unused").assign(id=range(60)).to_csv().replace("income", "INCOME")
    assert run(content, "--id", "id", formula="income ~ .") == expected()


@pytest.mark.parametrize(
    ("condition", "sites"),
    [
        ("site != '010'", ["10", "0010", "7"]),
        ("site %in% c('010', '7')", ["010", "7"]),
        ("site.str.startswith('0')", ["010", "0010"]),
    ],
)
def test_a_subset_of_codes(run, condition, sites):
    data, formula = DATA.assign(site=CODES["leading zeros"] * 15), "income ~ treat + C(site)"
    right = expected(data[data.site.isin(sites)], formula)
    assert run(saved(data), "--subset", condition, formula=formula) == right


def test_codes_in_r_terms(run):
    data = DATA.assign(site=CODES["final zeros"] * 15)
    right = expected(data, "income ~ treat + C(site)")
    assert run(saved(data), formula="income ~ treat + factor(site)") == right
    assert run(saved(data), "--model", "ols", formula="income ~ treat | site") == right


@pytest.mark.parametrize("version", [114, 118])
def test_stata_labels_leave_numbers_as_numbers(run, tmp_path, version):
    labels = {"treat": {0: "Control", 1: "Assigned"}, "age": {a: f"{a} y" for a in range(20, 70)}}
    DATA.to_stata(tmp_path / "data.dta", value_labels=labels, version=version)
    assert run(None, name="data.dta") == expected()


def test_stata_missing_values(run, tmp_path):
    path, marker = tmp_path / "data.dta", 123456.789
    data = DATA.copy()
    data.loc[0, "income"], data.loc[1, "region"] = marker, ""
    data.to_stata(path, version=118)
    dot_b = struct.pack("<Q", 0x7FE0020000000000)
    content = path.read_bytes().replace(struct.pack("<d", marker), dot_b)
    assert run(content, name="data.dta") == expected(DATA.iloc[2:])


def test_parquet_with_a_stored_index(run, tmp_path):
    DATA.set_index("region").to_parquet(tmp_path / "data.parquet")
    assert run(None, name="data.parquet") == expected()
    assert run(None, name="data.parquet", formula="income ~ treat") == expected(
        formula="income ~ treat"
    )


def test_compressed_tsv(run, tmp_path):
    DATA.to_csv(tmp_path / "data.tsv.gz", sep="\t")
    assert run(None, name="data.tsv.gz") == expected()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("data.dta", [], "data.dta cannot be read"),
        ("data.parquet", [], "data.parquet cannot be read"),
        ("data.xlsx", [], "data.xlsx cannot be read"),
        ("data.sav", [], "data.sav cannot be read"),
        ("data.docx", [], "Save it as"),
        ("data.csv", ["--sheet", "a"], "only to workbooks"),
        ("data.dta", ["--na-values", "99"], "only to text files"),
    ],
)
def test_other_kinds_of_file(run, name, options, message):
    assert message in run(CLEAN, *options, name=name)


@pytest.mark.parametrize(
    ("values", "term"),
    [([2000, 2001, 2005], "key"), ([0.5, 1, 2.5], "key"), (["10", "010", "7"], "C(key)")],
)
@pytest.mark.parametrize("by_pandas", [True, False])
def test_partition_keys_keep_their_type(run, tmp_path, values, term, by_pandas):
    pytest.importorskip("dask.dataframe")
    data, formula = DATA.assign(key=[*values * 19, None, None, None]), f"income ~ treat + {term}"
    if by_pandas:
        data.convert_dtypes().to_parquet(tmp_path / "folder", partition_cols=["key"], index=False)
    for key, part in [] if by_pandas else data.convert_dtypes().groupby("key"):
        (tmp_path / f"folder/key={key}").mkdir(parents=True)
        part.drop(columns="key").to_parquet(tmp_path / f"folder/key={key}/0.parquet", index=False)
    assert run(None, name="folder", formula=formula) == expected(data, formula)


def test_stata_value_labels_are_kept(tmp_path):
    path, labels = tmp_path / "data.dta", {"treat": {0: "Control", 1: "Assigned"}}
    DATA.to_stata(path, value_labels=labels)
    assert read(path, "age ~ treat").attrs["value_labels"] == labels


def save_workbook(path, **sheets):
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        for name, data in sheets.items():
            pd.DataFrame(["Survey"]).to_excel(book, sheet_name=name, index=False, header=False)
            data.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)


@pytest.mark.parametrize("data", [DATA, DATA.astype(str), GERMAN, DATA.rename(columns=str.upper)])
def test_a_workbook_with_a_title_and_notes(run, tmp_path, data):
    save_workbook(tmp_path / "data.xlsx", notes=DATA[["age"]], survey=data)
    assert run(None, name="data.xlsx") == expected()


def test_a_workbooks_stored_numbers_have_no_thousands(run, tmp_path):
    data = DATA.assign(age=1 + DATA.age / 8)
    save_workbook(tmp_path / "data.xlsx", survey=data.assign(income=GERMAN.income))
    assert run(None, name="data.xlsx") == expected(data)


def test_two_sheets_that_hold_the_columns(run, tmp_path):
    save_workbook(tmp_path / "data.xlsx", first=DATA[:30], second=DATA[30:])
    assert "--sheet" in run(None, name="data.xlsx")
    assert "Did you mean 'second'" in run(None, "--sheet", "secnd", name="data.xlsx")
    assert run(None, "--sheet", "second", name="data.xlsx") == expected(DATA[30:])


def test_spss_missing_values_and_labels(run, tmp_path):
    path, labels = tmp_path / "data.sav", {"treat": {0: "Control", 1: "Assigned"}}
    data = DATA.assign(id=range(101, 161))
    data.loc[0, "age"], data.loc[1, "region"] = 999, ""
    pytest.importorskip("pyreadstat").write_sav(
        data, str(path), variable_value_labels=labels, missing_ranges={"age": [999]}
    )
    assert run(None, "--id", "id", name="data.sav") == expected(DATA[2:])
    assert {type(label) for label in run.rows} == {int}
    assert read(path, "income ~ treat").attrs["value_labels"] == labels


def test_r_factors_keep_their_order(run, tmp_path):
    rdata, formula = pytest.importorskip("rdata", "1.0"), "income ~ treat * region"
    levels = pd.Index(["unused", "Sur", "None", "Bogotá"], dtype=object)
    rdata.write_rds(tmp_path / "data.rds", DATA.assign(region=pd.Categorical(DATA.region, levels)))
    right = expected(DATA.assign(region=pd.Categorical(DATA.region, levels[1:])), formula)
    assert run(None, name="data.rds", formula=formula) == right
    rdata.write_rds(tmp_path / "list.rds", {"income": 1})
    assert "no data frame" in run(None, name="list.rds")


def test_a_missing_reader_names_its_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert ".[files]" in run(CLEAN, name="data.xlsx")


def test_stata_with_bytes_after_the_data(run, tmp_path):
    DATA.to_stata(tmp_path / "data.dta", value_labels={"treat": {0: "Control"}}, version=114)
    assert run((tmp_path / "data.dta").read_bytes() + b"\r\n", name="data.dta") == expected()


DAYS = pd.Series([0, 10, 45, 400] * 15)
DATED = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D"))


def test_dates_in_a_workbook(run, tmp_path):
    save_workbook(tmp_path / "data.xlsx", survey=DATED.assign(day=DATED.day.mask(DATA.index == 0)))
    counted, run = DATA.assign(day=DAYS)[1:], partial(run, None, name="data.xlsx")
    for formula in ("income ~ treat + day", "income ~ treat + C(day)"):
        assert run(formula=formula) == expected(counted, formula)
    yearly = expected(counted, "income ~ treat + I(day > 365)")
    assert run(formula="income ~ treat + day.dt.year") == yearly
    assert run("--subset", "day > '2020-1-20'") == expected(counted[counted.day > 19])


@pytest.mark.parametrize("cells", [[*DATED.day[1:], "soon"], [time(at % 3) for at in range(60)]])
def test_a_workbooks_other_dates_and_times_are_no_categories(run, tmp_path, cells):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [
        [*DATA, "day"],
        *([*it, cell] for it, cell in zip(DATA.values, cells, strict=True)),
    ]:
        book.active.append(row)
    book.save(tmp_path / "data.xlsx")
    assert "dates or times" in run(None, name="data.xlsx", formula="income ~ treat + day")
    assert run(None, name="data.xlsx") == expected()


def test_parquet_decimals_and_long_integers(run, tmp_path):
    sites = [2**60 + at % 4 for at in range(59)] + [None]
    stored = {"age": [Decimal(int(age)) / 4 for age in DATA.age], "site": pd.array(sites, "Int64")}
    DATA.assign(**stored).to_parquet(tmp_path / "data.parquet")
    formula = "income ~ treat + age + C(site)"
    right = expected(DATA.assign(site=DATA.index % 4)[:59], formula)
    assert run(None, name="data.parquet", formula=formula) == right


def test_a_subset_on_the_ids_leaves_them_out_of_a_dot(run):
    content = saved(DATA.drop(columns="unused").assign(id=range(60)))
    for formula in (FORMULA, "income ~ ."):
        found = run(content, "--id", "id", "--subset", "id != 0", formula=formula)
        assert found == expected(DATA[1:])


def test_ids_of_several_columns(run):
    run(CLEAN)
    numbers, firms = run.rows, [f"{at // 6:02d}" for at in range(60)]
    content = saved(DATA.assign(firm=firms, year=DATA.index % 6))
    assert run(content, "--id", "firm", "year") == expected()
    assert run.rows == [[firms[number - 1], (number - 1) % 6] for number in numbers]
    assert not run.notes


def test_an_aligned_first_column_keeps_its_first_words(run):
    data = DATA.assign(g=["New York", "York", "Kent"] * 20).iloc[:, ::-1]
    formula = "income ~ treat + g"
    assert run(data.to_string(index=False), formula=formula) == expected(data, formula)


def test_ordered_factors_in_parquet_that_r_wrote(run, tmp_path):
    data = DATA.assign(region=pd.Categorical(DATA.region, ordered=True))
    table = pa.Table.from_pandas(data).replace_schema_metadata({"r": "R's attributes"})
    parquet.write_table(table, tmp_path / "data.parquet")
    found = run(None, name="data.parquet", formula="income ~ treat * region")
    assert found == expected(data, "income ~ treat * C(region, Poly)")


@pytest.mark.parametrize("justify", ["right", "left"])
def test_a_name_and_values_of_two_words_shift_no_aligned_column(run, justify):
    data = DATA.assign(unused=["New York", "San Remo"] * 30)
    data.insert(0, "hh size", 7)
    content = data.to_markdown(
        tablefmt="plain", index=False, disable_numparse=True, stralign=justify
    )
    assert run(content) == expected()
    assert "one value or several" in run(content.replace("New York", "Sector 9"))


def test_a_regressor_that_is_compared_with_text(run):
    assert run(CLEAN, "--subset", "age != '30'") == expected(DATA[DATA.age != 30])


def test_stata_dates_are_not_counted_from_1970(run, tmp_path):
    DATED.to_stata(tmp_path / "data.dta", convert_dates={"day": "td"})
    run = partial(run, None, "--subset", name="data.dta")
    assert "Stata from 1960" in run("as.Date(day) > '2020-01-20'")
    assert run("as.Date(day, origin = '1960-01-01') > '2020-01-20'") == expected(DATA[DAYS > 19])


def test_rows_of_one_width_need_not_be_aligned_with_their_header(run):
    data = DATA.assign(income=DATA.income.abs().mod(9).round(2))[["income", "treat", "age"]]
    content, formula = saved(data, sep=" ", float_format="%.2f"), "income ~ treat + age"
    assert run(with_lines({9: "{}  ".format}, content), formula=formula) == expected(data, formula)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_the_header_is_found_by_names_in_every_role(run):
    rows = DATA.index
    groups = {"a": rows % 2, "b": rows // 30, "e": rows % 3, "f": rows % 5, "g": rows // 40}
    data = DATA.assign(**groups, **{"first.age": DATA.age, "c d": rows, "z": DATA.unused**2})
    data = data.drop(columns=["age", "region"])
    formula = "log(abs(income)) ~ treat + first.age + unused.shift(1) + . - `c d` - e - f - g | a^b"
    options = ["--subset", "`c d` > 1", "--absorb", "e", "f:g"]
    by_hand = data.assign(age=DATA.age, lag=DATA.unused.shift(1))[2:]
    terms = "treat + age + lag + unused + z + C(2 * a + b) + C(e) + C(2 * f + g)"
    fit = smf.ols(f"np.log(abs(income)) ~ {terms}", by_hand).fit()
    found = run("Title\n" + saved(data), *options, formula=formula)
    assert found[:2] == pytest.approx((fit.nobs, fit.params["treat"]))
