"""Missing-value markers, undeclared codes, and nonresponse levels of ordinal outcomes."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ystd
from samples import assert_results_match, catch_ystd_error, simulate_observations

FRAME = simulate_observations(n=300)
ROW_INDICES = np.arange(len(FRAME))
SCALE_LABELS = {1: "Never", 2: "Sometimes", 3: "Often", 4: "Always"}


def assign_ratings(values):
    return FRAME.assign(rating=np.resize(list(values), len(FRAME)))


def write_labelled_ratings(directory, labels, values=None):
    path = directory / "ratings.sav"
    pyreadstat.write_sav(assign_ratings(values or labels), path, variable_value_labels={"rating": labels})
    return path


def test_declared_code_does_not_disable_the_check():
    frame = FRAME.assign(age=FRAME.age.mask(ROW_INDICES < 5, 999).mask(ROW_INDICES > 294, -9))
    assert "Add 999 to missing_values" in catch_ystd_error(ystd.fit, frame, "y ~ age", missing_values=[-9]).detail
    assert ystd.fit(frame, "y ~ age", missing_values=[-9, 999]).model.n == 290
    assert ystd.fit(frame, "y ~ age", missing_values=[-9], check_missing_codes=False).model.n == 295
    assert ystd.fit(frame, "y ~ age", missing_values=[]).model.n == 300


@pytest.mark.parametrize(("values", "declared"), [([1, 2, 3, 98, 99], 99), ([1, 2, 3, -8, -9], -9), ([0, 1, 8, 9], 9)])
def test_other_codes_in_declared_series_are_detected(values, declared):
    frame = assign_ratings(values)
    assert "missing_values" in catch_ystd_error(ystd.fit, frame, "y ~ rating").detail
    error = catch_ystd_error(ystd.fit, frame.to_csv().encode(), "y ~ rating", missing_values=[declared])
    assert f"Add {values[-2]} to" in error.detail


def test_codes_are_checked_within_the_subset():
    frame = FRAME.assign(age=FRAME.age.mask(ROW_INDICES < 5, 999))
    assert "999" in catch_ystd_error(ystd.fit, frame, "y ~ x", subset="age >= 30").detail
    assert ystd.fit(frame, "y ~ age", subset="age < 100").model.n == 295


def test_study_sheet_codes_are_checked():
    sheet = {"mean_treated": [-99, 53, 55, 52], "mean_control": [50, 51, 50, 49], "n_treated": [99, 20, 22, 25]}
    sheet |= {"n_control": [30] * 4, "sd_treated": [10] * 4, "sd_control": [10] * 4}
    assert "missing_values to [-99]" in catch_ystd_error(ystd.studies, sheet).detail
    assert ystd.studies(sheet, missing_values=[-99], pool=True).pooled.k == 3
    assert ystd.studies(sheet, check_missing_codes=False, pool=True).pooled.k == 4


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        (range(1, 5), [9]),
        (range(1, 6), [8]),
        (range(1, 6), [7, 9]),
        (range(1, 8), [9]),
        (range(11), [77, 88]),
        (range(1, 6), [-1]),
        (range(1, 6), [-2, -1]),
        (range(-2, 3), [9]),
        (range(1, 5), [-1, 8]),
        (range(1, 6), [90]),
    ],
    ids=str,
)
def test_ordinal_code_is_rejected_unless_declared_or_check_disabled(scale, codes):
    frame = assign_ratings([*scale, *codes])
    formula = "ordered(rating) ~ treat"
    assert f"missing_values to {codes}" in catch_ystd_error(ystd.fit, frame, formula).detail
    assert ystd.fit(frame, formula, missing_values=codes).model.n == frame.rating.isin(scale).sum()
    for options in ({"levels": [*scale, *codes]}, {"check_missing_codes": False}, {"missing_values": []}):
        assert ystd.fit(frame, formula, **options).model.n == len(frame)


def test_ordinal_code_is_rejected_in_every_operation():
    frame = assign_ratings([1, 2, 3, 4, 9])
    formula = "ordered(rating) ~ treat"
    counts = frame.groupby(["rating", "treat"]).size().reset_index(name="count")
    for error in (
        catch_ystd_error(ystd.fit, counts, formula, frequency="count"),
        catch_ystd_error(ystd.compare, frame, [formula, f"{formula} + x"]),
        catch_ystd_error(ystd.segments, frame, formula, "site"),
        catch_ystd_error(ystd.experiment, frame, "ordered(rating)", "treat"),
    ):
        assert "missing_values to [9]" in error.detail


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 2, 3, 4, 5, 6, 8, 9, 10],
        [0, 1, 2, 3, 4, 5, 10],
        [0, 5, 6, 7, 8, 9, 10],
        [1, 3, 5, 7, 9],
        [1, 2, 4, 8],
        [1, 2, 3, 5, 8],
        [-2, -1, 1, 2],
        [-1, 0, 1],
        [0, 25, 50, 100],
        [*range(7)] * 42 + [7, 7, 9, 0, 0, 0],
    ],
    ids=lambda values: str(sorted(set(values))),
)
def test_valid_scale_with_gaps_is_accepted(values):
    assert ystd.fit(assign_ratings(values), "ordered(rating) ~ treat").model.n == len(FRAME)


@pytest.mark.parametrize(
    "label",
    ["Don't know", "DON’T KNOW/NOT SURE", "5. Refused", "Missing", "Prefer not to say", "N/A (skip)", "No opinion"],
)
def test_nonresponse_label_is_rejected(label, tmp_path):
    path = write_labelled_ratings(tmp_path, SCALE_LABELS | {5: label})
    assert "missing_values to [5]" in catch_ystd_error(ystd.fit, path, "ordered(rating) ~ treat").detail
    assert "missing_values to [5]" in catch_ystd_error(ystd.fit, path, "y ~ I(rating >= 3)").detail
    assert ystd.fit(path, "ordered(rating) ~ treat", missing_values=[5]).model.n == 240
    assert ystd.fit(path, "y ~ rating").model.n == 300
    levels = [*SCALE_LABELS.values(), label]
    frame = FRAME.assign(rating=pd.Categorical.from_codes(ROW_INDICES % 5, levels, ordered=True))
    assert "missing_values" in catch_ystd_error(ystd.fit, frame, "ordered(rating) ~ treat").detail
    assert ystd.fit(frame, "rating ~ treat", levels=levels).model.n == 300


@pytest.mark.parametrize(
    "levels",
    [
        ["Disagree", "Not sure", "Agree"],
        ["Not sure", "Fairly sure", "Very sure"],
        ["Declined", "Same", "Improved"],
        ["No missing teeth", "Some missing teeth", "All teeth missing"],
    ],
    ids=str,
)
def test_substantive_labels_are_accepted(levels, tmp_path):
    path = write_labelled_ratings(tmp_path, dict(enumerate(levels, 1)))
    assert ystd.fit(path, "ordered(rating) ~ treat").model.n == len(FRAME)


def test_unlabelled_code_in_a_labelled_column_is_rejected(tmp_path):
    path = write_labelled_ratings(tmp_path, {998: "Refused"}, [20, 30, 40, 998, 999])
    assert "Add 999" in catch_ystd_error(ystd.fit, path, "y ~ rating", missing_values=[998]).detail


@pytest.mark.parametrize("marker", ["\\N", "<NA>", ".a", ".z"])
@pytest.mark.parametrize("name", ["site", "age", "y", "school"])
def test_null_markers_are_missing(marker, name):
    is_missing = ROW_INDICES % 50 == 0
    frame = FRAME.assign(**{name: FRAME[name].astype(object).mask(is_missing, marker)})
    expected = ystd.fit(FRAME.assign(**{name: FRAME[name].mask(is_missing)}), "y ~ site + age", cluster="school")
    for data in (frame, frame.to_csv(index=False).encode()):
        assert_results_match(ystd.fit(data, "y ~ site + age", cluster="school"), expected)


def test_file_extensions_are_levels():
    assert ystd.fit(assign_ratings([".c", ".h", ".py"]), "y ~ rating").model.rows_dropped == 0


def test_date_whose_day_number_is_a_missing_code_is_accepted():
    # 1997-05-18 is day 9999 of the Unix epoch.
    dates = pd.Timestamp("2022-01-01") + pd.to_timedelta(ROW_INDICES, "D")
    frame = FRAME.assign(joined=dates.where(ROW_INDICES > 0, pd.Timestamp("1997-05-18")))
    expected = ystd.fit(frame.assign(joined=frame.joined.dt.strftime("%Y-%m-%d")), "y ~ treat + joined")
    assert_results_match(ystd.fit(frame, "y ~ treat + joined"), expected)
