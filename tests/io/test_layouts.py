"""Table layouts in text files and workbooks: header rows, footnotes, quoting, merged cells and long cells."""

import csv
import io
import zipfile

import openpyxl
import pytest
from test_files import CSV, DATA_LINES, EXPECTED_RESULT, FORMULA, FRAME, HEADER, ROWS, build_workbook, to_bytes

import ystd
from hostile import write_to_bytes
from samples import assert_results_match, catch_ystd_error
from ystd.io.csv.dialect import HEAD_BYTES

QUESTIONS = ["Did you renew?", "Which offer,\nif any?", "How much?", "Where do you live?"]
IMPORT_IDS = [f'{{"ImportId":"QID{i}"}}' for i in range(4)]
FOOTER_ROWS = [[], ["Notes"], ["x is in francs."], ["Source: made up", "2020"], ["* Rounded."]]


def format_csv(rows, **options):
    csv.writer(output := io.StringIO(), **options).writerows(rows)
    return output.getvalue()


def build_csv_with_notes(notes_by_row, prepend=False, sep="\t"):
    """Return `FRAME` as delimited text with an unused `note` column, written without quoting or escaping."""
    notes = ["note", *(notes_by_row.get(i, "fine") for i in range(len(FRAME)))]
    lines = FRAME.to_csv(index=False, sep=sep).splitlines()
    pairs = zip(notes, lines, strict=True) if prepend else zip(lines, notes, strict=True)
    return "".join(sep.join(pair) + "\n" for pair in pairs)


def edit_workbook(content, edit):
    edit(workbook := openpyxl.load_workbook(io.BytesIO(content)))
    return write_to_bytes(workbook.save)


def make_sheet_hider(state):
    return lambda workbook: setattr(workbook["copy"], "sheet_state", state)


def format_r_table(frame):
    return frame.set_axis((frame.index + 1).astype(str)).to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC, doublequote=False, escapechar="\\"
    )


SURVEYMONKEY_ROWS = [
    ["Respondent ID", "y", "treat", "About you", ""],
    ["", "Response", "Response", "x", "site"],
    *([1000 + i, *row] for i, row in enumerate(ROWS[1:])),
]
EQUIVALENT_FILES = {
    "Qualtrics": format_csv([ROWS[0], QUESTIONS, IMPORT_IDS, *ROWS[1:]]),
    "Qualtrics in UTF-16": format_csv([ROWS[0], QUESTIONS, IMPORT_IDS, *ROWS[1:]], delimiter="\t").encode("utf-16"),
    "Qualtrics' workbook": build_workbook(data=[ROWS[0], QUESTIONS, *ROWS[1:]]),
    "SurveyMonkey": format_csv([ROWS[0], ["Response", "Response", "Open-Ended Response", "Response"], *ROWS[1:]]),
    "SurveyMonkey's matrix questions": format_csv(SURVEYMONKEY_ROWS),
    "SurveyMonkey's workbook": build_workbook(data=SURVEYMONKEY_ROWS),
    "units": format_csv([ROWS[0], ["", "(yes)", "(CHF)", ""], *ROWS[1:]]),
    "notes": format_csv([*ROWS, *FOOTER_ROWS]),
    "padded notes": format_csv([*ROWS, *([*row, "", "", "", ""][:4] for row in FOOTER_ROWS)]),
    "a note with commas": CSV + "Source: Bern, Basel, Chur, Zug\n",
    "a note of two lines": format_csv([*ROWS, ["All figures are\nmade up.", "", "", ""]]),
    "a Markdown fence": f"```csv\n{CSV}```\n",
    "psql's count": CSV + "(300 rows)\n",
    "notes in a sheet": build_workbook(data=[*ROWS, *FOOTER_ROWS]),
    "write.table": format_r_table(FRAME),
    "write.table with quotes in cells": format_r_table(FRAME.assign(note='a 5" screen')),
    "write.table without row names": FRAME.to_csv(sep=" ", index=False),
    "a stray quote": build_csv_with_notes({50: '"great', 250: 'a 5" screen'}),
    "a stray quote in the first column": build_csv_with_notes({0: '"great', 250: 'a 5" screen'}, prepend=True),
    "a quote that never closes": build_csv_with_notes({50: '"great'}),
    "a stray quote in the last row": build_csv_with_notes({299: '"great'}),
    "stray quotes among proper ones": build_csv_with_notes({50: '"great', 51: '"good', 220: '"bad'}, sep=","),
    "commas and line breaks in a cell": build_csv_with_notes({9: '"one\ntwo, three, four, five, six"'}, sep=","),
    "a last cell of several lines": build_csv_with_notes({299: '"one\nthis is the end of it"'}),
    "a 3 MB cell": build_csv_with_notes({0: "long " * 600_000}),
    "a 3 MB cell of many lines": build_csv_with_notes({220: '"' + "long\n" * 600_000 + '"'}),
    "cp1250 letters in UTF-8": build_csv_with_notes({280: "@"}).encode().replace(b"@", "Ťažký".encode("cp1250")),
    "cp1250 letters in cp1252": build_csv_with_notes({3: "@"}).encode("cp1252").replace(b"@", "Ťažký".encode("cp1250")),
    "cp1252 with an empty row": (CSV + ",\n" + "Quelle: Zürcher Amt für Statistik\n").encode("cp1252"),
    "a hidden copy": edit_workbook(build_workbook(data=ROWS, copy=ROWS[:50]), make_sheet_hider("hidden")),
    "a very hidden copy": edit_workbook(build_workbook(data=ROWS, copy=ROWS[:50]), make_sheet_hider("veryHidden")),
    "only a hidden sheet fits": edit_workbook(
        build_workbook(cover=[["Hello"]], copy=ROWS), make_sheet_hider("veryHidden")
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_layout_variant_matches_frame_result(name):
    assert_results_match(ystd.fit(to_bytes(EQUIVALENT_FILES[name]), FORMULA), EXPECTED_RESULT, rel=1e-12)


INVALID_FILES = {
    "ditto marks": (build_csv_with_notes({50: '"', 60: '"'}), "Line 52 opens a quote that closes on line 62"),
    "a stray quote above a short row": (
        build_csv_with_notes({50: '"great', 51: "a\nb", 250: '5" wide'}),
        "Line 52 opens",
    ),
    "a file cut inside a quote": (
        build_csv_with_notes({299: '"one\ntwo'}),
        "Line 301 opens a quote that is never closed",
    ),
    "text in the first row": ("\n".join([HEADER, "1,0,about 30,Bern", *DATA_LINES]), "data row 1: 'about 30'"),
    "a file cut in its first cell": (build_csv_with_notes({}, prepend=True) + "fi", "Line 302 has 1 cells"),
    "a long row in cp1252": ((CSV + "1,0,3,5,Zürich\n").encode("cp1252"), "Line 302 has 5 cells"),
    "a long row of long cells": (CSV + "1,0,3,5," + "é" * 500 + "\n" + DATA_LINES[0], "Line 302 has 5 cells"),
    "cp1250 in a used column": (CSV.replace("Bern", "@").encode().replace(b"@", b"\x8d"), "Set encoding"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_layout_error_names_cause(name):
    assert INVALID_FILES[name][1] in catch_ystd_error(ystd.fit, to_bytes(INVALID_FILES[name][0]), FORMULA).detail


def test_lines_over_one_megabyte_are_read():
    padding = ("," + "z" * 400) * 3000
    lines = ["y,x" + padding, *(f"{y},{x}{padding}" for y, x in [(0, 1), (1, 2), (0, 3), (1, 3), (1, 1), (1, 5)])]
    expected = ystd.fit({"y": [0, 1, 0, 1, 1, 1], "x": [1, 2, 3, 3, 1, 5]}, "y ~ x")
    assert_results_match(ystd.fit("\n".join(lines).encode(), "y ~ x"), expected)


def test_sparse_leading_and_trailing_rows_are_data():
    rows = [["name", "y", "a", "b"], *([f"St Mary School {i}", "yes" if i % 3 else "no", "", ""] for i in range(30))]
    for content in (format_csv(rows).encode(), build_workbook(data=rows)):
        assert ystd.fit(content, "y ~ 1").model.n == 30


@pytest.mark.parametrize("heading", ["x at\nentry", "x  at\u00a0entry", "x at_x000D_\nentry"])
def test_whitespace_in_column_name_is_normalized(heading):
    rows = [["y", "treat", heading, "site"], *ROWS[1:]]
    for content in (format_csv(rows).encode(), build_workbook(data=rows)):
        assert ystd.fit(content, "y ~ treat + `x at entry` + site").sd_ystar == pytest.approx(EXPECTED_RESULT.sd_ystar)


def test_merged_cell_value_fills_its_range():
    frame = FRAME.sort_values("site")
    workbook = openpyxl.Workbook()
    for row in [[], [None, "Results"], [None, "y", "Predictors", None, "site"], [None, None, "treat", "x"]]:
        workbook.active.append(row)
    for row in frame.values.tolist():
        workbook.active.append([None, *row])
    last_rows = (4 + frame.groupby("site").size().cumsum()).tolist()
    site_ranges = [
        f"E{previous_last_row + 1}:E{last_row}"
        for previous_last_row, last_row in zip([4, *last_rows], last_rows, strict=False)
    ]
    for cell_range in ["B2:E2", "B3:B4", "C3:D3", "E3:E4", *site_ranges]:
        workbook.active.merge_cells(cell_range)
    assert_results_match(ystd.fit(write_to_bytes(workbook.save), FORMULA), EXPECTED_RESULT)


def test_merged_cells_in_ods_are_rejected():
    def write_ods(output):
        format_cell = '<table:table-cell office:value-type="string"{}><text:p>{}</text:p></table:table-cell>'.format
        merged_cell = format_cell(' table:number-rows-spanned="2"', "a")
        rows = [
            format_cell("", "y") + format_cell("", "g"),
            format_cell("", 1) + merged_cell,
            format_cell("", 0) + "<table:covered-table-cell/>",
        ]
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        with zipfile.ZipFile(output, "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            archive.writestr("content.xml", f'<a><table:table table:name="s">{body}</table:table></a>')

    assert ystd.fit(write_to_bytes(write_ods), "y ~ 1").model.n == 2
    assert "merged" in catch_ystd_error(ystd.fit, write_to_bytes(write_ods), "y ~ g").detail


def test_error_cells_are_missing():
    result = ystd.fit(build_workbook(data=[*ROWS, [1, 0, "#DIV/0!", "Bern"], [1, 0, 3, "#NULL!"]]), FORMULA)
    assert (result.model.rows_dropped, result.sd_ystar) == (2, pytest.approx(EXPECTED_RESULT.sd_ystar))


@pytest.mark.parametrize(
    "serialize_rows", [lambda rows: format_csv(rows).encode(), lambda rows: build_workbook(data=rows)]
)
@pytest.mark.parametrize("formula", ["improved ~ arm", "improved ~ 1"])
def test_trailing_rows_of_sorted_table_are_not_footnotes(serialize_rows, formula):
    cell_counts = {("Usual care", "no"): 400, ("Usual care", "yes"): 100, ("New drug 10 mg", "no"): 350}
    rows = [[*cell, "", ""] for cell, n in (cell_counts | {("New drug 10 mg", "yes"): 150}).items() for _ in range(n)]
    result = ystd.fit(
        serialize_rows([["arm", "improved", "side effect", "comment"], *rows, ["Source: made up", "", "", ""]]), formula
    )
    assert (result.model.n, result.model.events, result.model.rows_dropped) == (1000, 250, 0)


def test_footnote_with_numbers_is_skipped_or_rejected_as_ambiguous():
    rows = [["arm", "events", "n", *"abcd"], ["A", 30, 200, *[""] * 4], ["B", 45, 200, *[""] * 4]]

    def fit_with_rows(*extra_rows):
        content = format_csv([*rows, *([*row, *[""] * 7][:7] for row in extra_rows)]).encode()
        return ystd.fit(content, "events ~ arm", trials="n")

    assert fit_with_rows([], ["* Excludes withdrawals", 3, 12]) == fit_with_rows()
    assert fit_with_rows(["Source: survey waves", 2019, 2020]) == fit_with_rows()
    assert "has a footnote prefix" in catch_ystd_error(fit_with_rows, ["* Jones et al. 2025", 3, 12]).detail


@pytest.mark.parametrize(("separator", "decimal_separator"), [("\t", "."), (";", "."), ("\t", ",")])
def test_decimal_separator_is_inferred_from_sparse_column(separator, decimal_separator):
    frame = FRAME.assign(x=[1.001 + 0.01 * (i % 70) for i in range(len(FRAME))], z=[0.5, None, None] * 100)
    content = frame.round(3).to_csv(sep=separator, decimal=decimal_separator, na_rep="NA", index=False).encode()
    assert_results_match(ystd.fit(content, "y ~ x"), ystd.fit(frame, "y ~ x"))


@pytest.mark.parametrize("separator", ",\t")
def test_single_cell_does_not_determine_decimal_separator(separator):
    rents = [850 + 50 * (i * 7 % 11) for i in range(len(FRAME))]
    rows = [[y, f"{rent:,}", "1,3" if i == 9 else "2"] for i, (y, rent) in enumerate(zip(FRAME.y, rents, strict=True))]
    content = format_csv([["y", "rent", "q5"], *rows], delimiter=separator).encode()
    assert "Set the option decimal" in catch_ystd_error(ystd.fit, content, "y ~ rent").detail
    assert_results_match(ystd.fit(content, "y ~ rent", decimal="."), ystd.fit(FRAME.assign(rent=rents), "y ~ rent"))


def test_csv_starting_with_parquet_magic_bytes_is_read():
    assert_results_match(ystd.fit(FRAME.rename_axis("PAR1").to_csv().encode(), FORMULA), EXPECTED_RESULT)


def test_spreadsheet_errors_beyond_head_bytes_are_missing():
    long_csv = "\n".join([HEADER, *DATA_LINES * 300, ""])
    result = ystd.fit((long_csv + "1,0,#N/A,Bern\n#DIV/0!,0,3,Bern\n0,1,3,#REF!\n").encode(), FORMULA)
    assert len(long_csv) > HEAD_BYTES and result.model.rows_dropped == 3
    assert result.coefficients == ystd.fit(long_csv.encode(), FORMULA).coefficients
