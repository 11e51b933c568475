"""Workbooks, computed by LibreOffice."""

import datetime
import itertools
import subprocess
import sys

import exported
import numpy as np
import pandas as pd
import pytest

import shallows as sh
from shallows.coding import Coding, Feature, TargetCoding
from shallows.export import to_xlsx
from shallows.tables.columns import Column

pytestmark = pytest.mark.once
openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("xlsxwriter")

CATEGORIES = (*exported.HOSTILE, "a  b", "a b c", "007", "2.5", "True", "<r>&</r>", "{=A1}")
TYPED = (*CATEGORIES, " a  b\xa0", "a b", "a  b c", "A_B", "A-B", "*", "a?b", 7, "07", 2.5, "TRUE")
FAR = [-1e6, -800.0, -1.0, 0.0, 0.5, 800.0, 1e6]
TRANSFERS = "logsig", "silu", "elu", "softmax"
DAY = datetime.datetime(2022, 3, 4, 18)
ROWS = {
    "good": [2, "a-b", DAY, None, "Town 1"],
    "gaps": [" ", "#N/A", None, 17, "Town 1"],
    "text for a number": ["1,5", "a-b", DAY, None, "Town 1"],
    "text for a date": [2, "a-b", "3/4/22", None, "Town 1"],
    "number for a category": [2, "a-b", DAY, None, 1],
    "error": ["=1/0", "a-b", DAY, None, "Town 1"],
    "empty": [None] * 5,
}


def by_category():
    """Return a network that gives a category's index from 1, and 0 for any other."""
    net, indices = sh.Network([1, 1]), tuple(range(1, len(CATEGORIES) + 1))
    net.parameters = [1, 0]
    columns, features = (Column("kind", "category", CATEGORIES),), (Feature(0, "lookup", indices),)
    net.input_scaling = Coding([0], [1], columns=columns, features=features, fills=True)
    return net


def cases():
    far = {f"far {f}": sh.Network([1, 2], [f], seed=0) for f in TRANSFERS}
    bounded = sh.Network([1, 1], seed=0)
    bounded.output_scaling = TargetCoding([0], [1], log=True, high=[5])
    return {
        **exported.examples(),
        **{name: (net, np.c_[FAR] + 0.1) for name, net in (far | {"far bound": bounded}).items()},
        "wide": (sh.Network([300, 1], seed=0), np.random.default_rng(0).random((1, 300))),
        "no filling": (sh.Network([2, 1], seed=0), [[1, np.nan]]),
    }


@pytest.fixture(scope="module")
def sheets(tmp_path_factory):
    """The computed rows of every workbook, with the headings first."""
    program, folder = exported.required("localc"), tmp_path_factory.mktemp("workbooks")
    for name, (net, x) in cases().items():
        to_xlsx(net, folder / f"{name}.xlsx", x=x, rows=1)
    typed = {"typed": (exported.coded(), ROWS.values()), "kinds": (by_category(), zip(TYPED))}
    for name, (net, rows) in typed.items():
        to_xlsx(net, path := folder / f"{name}.xlsx", rows=len(rows := [*rows]))
        book = openpyxl.load_workbook(path, rich_text=True)
        for r, row in enumerate(rows, 2):
            for c, value in enumerate(row, 1):
                cell = book.active.cell(r, c, value)
                if value == "=1+1":
                    cell.data_type = "s"
        book.save(path)
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    options = "--headless", "--convert-to", "xlsx", "--outdir", folder / "computed"
    subprocess.run([program, profile, *options, *folder.glob("*.xlsx")], check=True, timeout=300)
    return {
        path.stem: [*openpyxl.load_workbook(path, data_only=True).active.values]
        for path in (folder / "computed").iterdir()
    }


def results(rows, inputs):
    """Return the cells from the first output to the check."""
    return [row[inputs : rows[0].index("check") + 1] for row in rows[1:]]


def assert_predicts(rows, net, x):
    y = np.reshape(net(x), (len(x), -1))
    found = results(rows, len(net.input_scaling.columns))
    np.testing.assert_allclose([row[: y.shape[1]] for row in found], y, rtol=1e-9, atol=1e-12)
    return [row[y.shape[1] : -2] for row in found]


@pytest.mark.program
@exported.every_example
def test_a_workbook_predicts_as_the_network_does(sheets, example):
    net, x = exported.examples()[example]
    labels = assert_predicts(sheets[example], net, x)
    if example in ("classifier", "one probability", "several labels"):
        np.testing.assert_array_equal(labels, np.reshape(net.classify(x), (len(x), -1)))
    else:
        assert not any(labels)


@pytest.mark.program
def test_steps_that_overflow_and_long_sums_still_give_the_prediction(sheets):
    chosen = {name: case for name, case in cases().items() if name.startswith(("far", "wide"))}
    assert len(chosen) == 6
    for name, (net, x) in chosen.items():
        assert_predicts(sheets[name], net, x)


@pytest.mark.program
def test_in_range_is_true_only_within_the_training_range(sheets):
    # The first was trained on its rows, and the second's rows are 1.3 times as large.
    assert {row[-2] for row in results(sheets["classifier"], 3)} == {True}
    assert {row[-2] for row in results(sheets["ensemble"], 3)} == {False}


@pytest.mark.program
def test_a_category_is_matched_as_the_network_matches_it(sheets):
    net = by_category()
    expected = [net(pd.DataFrame({"kind": [each]})).item() for each in TYPED]
    assert [row[1] for row in sheets["kinds"][1:]] == expected
    assert expected.count(0) == 5


@pytest.mark.program
def test_a_cell_that_cannot_be_read_is_named_and_an_empty_row_shows_nothing(sheets):
    net, (headings, *rows) = exported.coded(), sheets["typed"]
    found = dict(zip(ROWS, results(sheets["typed"], 5), strict=True))
    x = pd.DataFrame([ROWS["good"], [None, None, None, 17, "Town 1"]], columns=headings[:5])
    np.testing.assert_allclose([found["good"][:2], found["gaps"][:2]], net(x), rtol=1e-9)
    for case, name in zip([*ROWS][2:6], ["flow */", "day", "town", "flow */"], strict=True):
        assert found[case] == ("#N/A", "#N/A", "#N/A", f"Cannot read {name}")
    assert not any(rows[-1])


@pytest.mark.program
def test_a_gap_that_the_network_does_not_fill_is_not_zero(sheets):
    assert results(sheets["no filling"], 2) == [("#N/A", False, "OK")]


def test_the_users_text_is_never_in_a_formula(tmp_path):
    net, x = exported.examples()["one probability"]
    to_xlsx(net, tmp_path / "net.xlsx", x=x[:3], rows=5)
    book = openpyxl.load_workbook(tmp_path / "net.xlsx")
    cells = [cell for sheet in book for row in sheet.rows for cell in row]
    formulas = [cell.value for cell in cells if cell.data_type == "f"]
    assert {cell.value for cell in cells if cell.data_type == "s"} >= {*exported.HOSTILE}
    assert not [text for text in exported.HOSTILE if any(text in each for each in formulas)]
    assert book.active.max_row == 6
    assert book.calculation.fullCalcOnLoad


def test_a_long_or_deep_formula_is_split_between_cells(own, tmp_path):
    def deep(xp, n):
        for _ in range(150):
            n = xp.sin(n + 0.1234567890123456)
        return n

    def long(xp, n):
        return sum(n * (k / 7) for k in range(1, 300))

    to_xlsx(sh.Network([1, 1, 1], [own(deep), own(long)]), tmp_path / "net.xlsx", rows=1)
    formulas = [*openpyxl.load_workbook(tmp_path / "net.xlsx").active.values][1][1:]
    depths = (itertools.accumulate((c == "(") - (c == ")") for c in each) for each in formulas)
    assert 40 < max(map(max, depths)) <= 64
    assert 1000 < max(map(len, formulas)) <= 8192


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        ([1, 17_000, 1], {}, "16,384 columns"),
        ([1, 1], {"rows": 2**20}, "room for 1,048,575 rows"),
        ([1, 1], {"rows": 0}, "rows"),
        ([1, 1], {"x": [np.inf]}, "infinite"),
        ([2, 1], {"x": [[1, 2, 3]]}, "2 inputs"),
    ],
)
def test_what_a_sheet_cannot_hold_is_refused(sizes, options, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        to_xlsx(sh.Network(sizes), tmp_path / "net.xlsx", **options)
    assert not [*tmp_path.iterdir()]


def test_without_xlsxwriter_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(ImportError, match=r"\[xlsx\]"):
        to_xlsx(sh.Network([1, 1]), tmp_path / "net.xlsx")
