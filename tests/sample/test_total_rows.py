"""Detection of total rows in large tables and tables with suppressed rows, and their exclusion with `subset`."""

import numpy as np
import pandas as pd
import pytest

import ystd
from samples import assert_results_match, catch_ystd_error

GROUP_KEYS = ["school", "treat", "year"]


def build_details(school_count=12):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [range(school_count), [3, 4, 5], [2023, 2024]], names=["school", "grade", "year"]
    )
    details = index.to_frame(index=False).assign(n=rng.integers(20, 90, len(index)))
    return details.assign(treat=details.school % 2, met=rng.binomial(details.n, 0.4))


def add_totals(details, label="All Grades", group_keys=GROUP_KEYS):
    totals = details.groupby(group_keys, as_index=False)[["n", "met"]].sum().assign(grade=label)
    return pd.concat([details, totals]).sort_values("school", kind="stable", ignore_index=True)


def fit_counts(table, formula="met ~ treat", **options):
    return ystd.fit(table, formula, trials="n", **options)


DETAILS = build_details()
WITH_TOTALS = add_totals(DETAILS)
SERIALIZERS = {
    "frame": lambda table: table,
    "csv": lambda table: table.to_csv(index=False).encode(),
    "parquet": lambda table: table.astype({"grade": str}).to_parquet(),
}


@pytest.mark.parametrize("file_format", SERIALIZERS)
def test_totals_are_detected_in_large_shuffled_table(file_format):
    table = add_totals(build_details(6000)).sample(frac=1, random_state=0)
    assert "All Grades" in catch_ystd_error(fit_counts, SERIALIZERS[file_format](table)).detail


def test_total_label_is_detected_in_any_column():
    padding = pd.DataFrame(np.zeros((len(WITH_TOTALS), 50))).add_prefix("x")
    assert "All Grades" in catch_ystd_error(fit_counts, padding.join(WITH_TOTALS)).detail


@pytest.mark.parametrize("threshold", [23, 35, 50])
@pytest.mark.parametrize("suppressed", [["met"], ["met", "n"], "deleted"], ids=str)
def test_totals_are_detected_with_suppressed_rows(threshold, suppressed):
    table = add_totals(build_details(200)).sample(frac=1, random_state=0).astype(object)
    is_small = table.n < threshold
    if suppressed == "deleted":
        table = table[~is_small]
    else:
        table.loc[is_small, suppressed] = "s"
    assert "totals" in catch_ystd_error(fit_counts, table, missing_values=["s"]).detail
    assert "totals" in catch_ystd_error(ystd.fit, table, "cbind(met, n - met) ~ treat", missing_values=["s"]).detail


@pytest.mark.parametrize("label", [None, 99, "Yhteensä"])
def test_subtotals_are_detected_without_known_label(label):
    table = add_totals(DETAILS, label, ["school", "treat"])
    assert "totals" in catch_ystd_error(fit_counts, table).detail


def test_subset_may_select_only_the_totals():
    table = add_totals(DETAILS, group_keys=["school", "treat"])
    assert fit_counts(table, subset='grade == "All Grades"').model.n == DETAILS.n.sum()


@pytest.mark.parametrize("seed", range(10))
def test_level_named_total_is_accepted_with_missing_counts(seed):
    rng = np.random.default_rng(seed)
    table = build_details(40).replace({"grade": {3: "None", 4: "Partial", 5: "Total"}})
    table["n"] = rng.integers(5, 30, len(table)) * np.where(table.grade == "Total", 1 + 3 * (seed % 2), 1)
    table["met"] = np.where(rng.random(len(table)) < 0.05, np.nan, rng.binomial(table.n, 0.3))
    assert fit_counts(table).model.n == table.n[table.met.notna()].sum()


@pytest.mark.parametrize("file_format", SERIALIZERS)
@pytest.mark.parametrize(
    "subset", ['grade != "All Grades"', "grade %in% c(3, 4, 5, 6)", 'grade != "All Grades" & grade >= 3']
)
@pytest.mark.parametrize("formula", ["met ~ treat", "met ~ treat + grade", "met ~ treat + factor(grade)"])
def test_subset_compares_a_mixed_column(file_format, subset, formula):
    result = fit_counts(SERIALIZERS[file_format](WITH_TOTALS), formula, subset=subset)
    assert_results_match(result.coefficients[1], fit_counts(DETAILS, formula).coefficients[1])
    assert (result.model.n, result.model.rows_dropped) == (DETAILS.n.sum(), 0)


def test_subset_on_a_mixed_column_in_segments_and_experiment():
    options = {"trials": "n", "subset": 'grade != "All Grades"', "by": "grade"}
    for operation, arguments in ((ystd.segments, ["met ~ treat"]), (ystd.experiment, ["met", "treat"])):
        result, expected = (
            operation(WITH_TOTALS, *arguments, **options),
            operation(DETAILS, *arguments, trials="n", by="grade"),
        )
        assert [row.y_std for row in result.effects] == pytest.approx([row.y_std for row in expected.effects])


def test_mixed_column_supports_inequality_but_not_ordering():
    table = DETAILS.assign(grade=DETAILS.grade.astype(object).replace(3, "K"))
    assert fit_counts(table, subset="grade != 4").model.n == DETAILS.n[DETAILS.grade != 4].sum()
    assert "'K' is text" in catch_ystd_error(fit_counts, table, subset="grade >= 4").detail
    assert "'K' is text" in catch_ystd_error(fit_counts, table, "met ~ grade", subset="grade != 4").detail
