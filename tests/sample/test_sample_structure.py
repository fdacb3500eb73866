"""Sample structure: stacked imputations, unchecked checkbox rows, zero-padded codes and default reference levels."""

import numpy as np
import pandas as pd
import pytest

import ystd
from hostile import write_to_bytes
from samples import assert_results_match, catch_ystd_error, simulate_observations

FRAME = simulate_observations(n=120)
ROW_INDICES = np.arange(len(FRAME))


def stack_imputations(imputation_column="imp", imputation_ids=range(1, 6), imputed_columns=("age",)):
    rng = np.random.default_rng(0)
    imputations = [
        FRAME.assign(id=ROW_INDICES, **{imputation_column: imputation_id}).assign(
            **{
                column: FRAME[column].mask(ROW_INDICES % 4 == 0, rng.permutation(FRAME[column]))
                for column in imputed_columns
            }
        )
        for imputation_id in imputation_ids
    ]
    return pd.concat(imputations, ignore_index=True)


@pytest.mark.parametrize(
    "stack",
    [
        stack_imputations(),
        stack_imputations("Imputation"),
        stack_imputations("imp_num", range(2)),
        stack_imputations(imputed_columns=("y", "age", "treat")),
        stack_imputations().sort_values("id", kind="stable"),
        stack_imputations().sort_values(["imp", "y"]),
        stack_imputations().sample(frac=1, random_state=0),
        stack_imputations().drop(columns="id").sample(frac=1, random_state=0),
        stack_imputations().query("age > 24"),
    ],
)
def test_undeclared_imputations_are_rejected(stack):
    for data in (stack, stack.to_csv(index=False).encode()):
        assert "Set imputation to" in catch_ystd_error(ystd.fit, data, "y ~ treat + age").detail
    assert "Set imputation to" in catch_ystd_error(ystd.fit, stack, "y ~ .").detail
    assert "Set imputation to" in catch_ystd_error(ystd.experiment, stack, "y", "treat").detail


def test_declared_or_selected_imputation_is_accepted():
    assert ystd.fit(stack_imputations(), "y ~ age", imputation="imp").model.n == 120
    assert ystd.fit(stack_imputations(), "y ~ age", subset="imp == 2").model.n == 120
    assert len(ystd.segments(stack_imputations(), "y ~ age", "imp").effects) == 5


@pytest.mark.parametrize(
    "values", [ROW_INDICES % 2, ROW_INDICES % 3 + 1, ROW_INDICES // 30 + 1, ROW_INDICES * 7, ["mean", "none"] * 60]
)
@pytest.mark.parametrize("sort_keys", [[], ["imp", "y"], ["imp", "treat", "y"]], ids=str)
def test_ordinary_column_named_imp_is_accepted(values, sort_keys):
    frame = FRAME.assign(imp=values, id=ROW_INDICES % 30).sort_values(sort_keys)
    assert ystd.fit(frame, "y ~ treat + age").model.n == 120


CHECKBOXES = FRAME[["age", "site"]].assign(treat=FRAME.treat == 1, y=FRAME.y == 1)


def append_unchecked_rows(frame, row_count):
    return pd.concat([frame, pd.DataFrame({"treat": [False] * row_count, "y": False})], ignore_index=True)


@pytest.mark.parametrize("row_count", [1, 880])
@pytest.mark.parametrize("formula", ["y ~ treat", "y ~ treat + age"])
def test_trailing_unchecked_rows_are_ignored(row_count, formula):
    frame = append_unchecked_rows(CHECKBOXES, row_count)
    text = frame.to_csv(index=False).replace("False", "FALSE").replace("True", "TRUE").encode()
    workbook = write_to_bytes(lambda output: frame.to_excel(output, index=False))
    for data in (frame, text, text + b",,,\n", workbook, frame.to_parquet(), frame.to_json(orient="records").encode()):
        assert_results_match(ystd.fit(data, formula), ystd.fit(CHECKBOXES, formula))
    assert_results_match(ystd.experiment(text, "y", "treat"), ystd.experiment(CHECKBOXES, "y", "treat"))


def test_ambiguous_unchecked_rows_are_rejected():
    frame = append_unchecked_rows(
        CHECKBOXES.drop(columns="site").assign(age=FRAME.age.mask(ROW_INDICES % 20 == 0)), 100
    )
    assert "unticked checkboxes" in catch_ystd_error(ystd.fit, frame, "y ~ treat").detail


@pytest.mark.parametrize(
    "other_columns",
    [
        {},
        {"id": ROW_INDICES},
        {"note": np.where(ROW_INDICES % 9 == 0, "late", None)},
        {"dose": FRAME.age.where(CHECKBOXES.treat), "event_day": FRAME.x.where(CHECKBOXES.y)},
        {"age": FRAME.age.mask(ROW_INDICES % 5 == 0)},
    ],
    ids=lambda columns: str(list(columns)),
)
def test_valid_trailing_false_rows_are_kept(other_columns):
    frame = CHECKBOXES[["treat", "y"]].assign(**other_columns)
    frame = frame.sort_values(list(frame), ascending=False)
    for data in (frame, frame.to_csv(index=False).encode()):
        assert ystd.fit(data, "y ~ treat").model.n == 120


@pytest.mark.parametrize("prefix", ["", "S"])
def test_codes_that_differ_in_leading_zeros_are_rejected(prefix):
    codes = [f"{prefix}{row % 12:0{3 if row < 60 else 1}}" for row in ROW_INDICES]
    text = FRAME.assign(school=codes).to_csv().encode()
    for error in (
        *(catch_ystd_error(ystd.fit, text, "y ~ x", **{role: "school"}) for role in ("cluster", "strata", "absorb")),
        *(catch_ystd_error(ystd.fit, text, f"y ~ x + {term}") for term in ("factor(school)", "(1 | school)")),
        catch_ystd_error(ystd.segments, text, "y ~ x", "school"),
        catch_ystd_error(ystd.experiment, text, "y", "treat", by="school"),
    ):
        assert "leading zeros" in error.detail


@pytest.mark.parametrize("levels", [["001", "010", "100", "0"], ["1.01", "1.1", "01.2"], ["A01", "B1", "A10"]], ids=str)
def test_distinct_padded_codes_are_accepted(levels):
    assert len(ystd.fit(FRAME.assign(g=np.resize(levels, 120)), "y ~ factor(g)").coefficients) == len(levels)


@pytest.mark.parametrize(
    ("levels", "expected_count"),
    [
        (["M", "m", "F", "f"], 2),
        (["NY"] * 9 + ["ny", "CA", "TX"], 3),
        (["A", "a", "B", "b"], 4),
        (["AA"] * 9 + ["Aa", "BB", "BB"], 3),
    ],
    ids=str,
)
def test_short_levels_merge_only_if_case_is_insignificant(levels, expected_count):
    assert len(ystd.fit(FRAME.assign(g=np.resize(levels, 120)), "y ~ g").coefficients) == expected_count


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["Coaching group", "Control group"], "Control group"),
        (["Active", "matching_placebo"], "matching_placebo"),
        (["App", "WaitlistControl"], "WaitlistControl"),
        (["App", "Usual Care", "Usual care + app"], "Usual Care"),
        (["Active control", "Control"], "Control"),
        (["App", "Control A", "Control B"], "App"),
        (["App", "Controlled release"], "App"),
    ],
    ids=str,
)
def test_default_reference_is_control_level(arms, expected):
    frame = FRAME.assign(arm=np.resize(arms, 120))
    assert ystd.fit(frame, "y ~ arm").model.reference == {"arm": expected}
    assert ystd.experiment(frame, "y", "arm").effects[0].reference == expected
