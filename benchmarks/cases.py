"""Benchmark case definitions."""

from collections.abc import Callable
from dataclasses import dataclass

import datasets as data
from datasets import build_formula, simulate_normal

ALL_INTERFACES = ("http", "cli", "python")


@dataclass(frozen=True)
class BenchmarkCase:
    name: str
    operation: str
    options: dict
    build_frame: Callable | None = None
    file_format: str = "csv"
    """The input format: a file suffix, or `rows` for JSON rows over HTTP and a JSON file otherwise."""
    interfaces: tuple = ALL_INTERFACES
    tolerance: float = 1e-5


def build_fit_case(
    name, build_frame, model_formula, file_format="csv", interfaces=ALL_INTERFACES, tolerance=1e-5, **options
):
    return BenchmarkCase(
        name, "fit", {"formula": model_formula, **options}, build_frame, file_format, interfaces, tolerance
    )


def build_studies_options(study_count):
    return {
        "studies": [
            {"label": str(i), "term": "treat", "coefficients": data.build_coefficient_table(4)}
            for i in range(study_count)
        ]
    }


HTTP_ONLY = ("http",)
COMPARE_OPTIONS = {"formulas": ["y ~ treat", build_formula(5)]}
SEGMENT_COUNT_OPTIONS = {"formula": "y ~ treat", "by": "segment", "trials": "seen"}
EXPERIMENT_OPTIONS = {"outcomes": data.OUTCOMES, "treatment": "treat", "by": "segment"}
SIMULATION_GRID = {"n": [100, 500, 1000], "b1": [0, 0.2, 0.4], "b2": [1, 2, 3], "cutpoint": [-1, 0, 1], "het": [0, 1]}
SIMULATION_CELL = {"n": [500], "b1": [0.4], "b2": [1], "cutpoint": [1], "het": [1]}
REPLICATION_OPTIONS = {"replications": 100, "seed": 1}
ROW_COUNT_BY_FORMAT = {
    "csv.gz": 200_000,
    "semicolons.csv": 200_000,
    "json": 200_000,
    "jsonl": 200_000,
    "arrow": 200_000,
}
ROW_COUNT_BY_FORMAT |= {"dta": 200_000, "sav": 200_000, "xlsx": 30_000}

CASES = [
    BenchmarkCase("standardize, 3 terms", "standardize", {"coefficients": data.build_coefficient_table(3)}),
    BenchmarkCase("standardize, 100 terms", "standardize", {"coefficients": data.build_coefficient_table(100)}),
    build_fit_case("fit, 500 × 4 JSON", lambda: simulate_normal(500, 4), build_formula(4), "rows"),
    build_fit_case("fit, 500 × 4 CSV", lambda: simulate_normal(500, 4), build_formula(4), interfaces=("http", "cli")),
    build_fit_case("fit, 75,000 × 4 JSON", lambda: simulate_normal(75_000, 4), build_formula(4), "rows"),
    build_fit_case("fit, 1,000,000 × 10 CSV", lambda: simulate_normal(10**6, 10), build_formula(10)),
    build_fit_case(
        "fit, 1,000,000 × 10 Parquet", lambda: simulate_normal(10**6, 10), build_formula(10), "parquet", ("http", "cli")
    ),
    build_fit_case(
        "the same, 1,000 clusters",
        lambda: data.simulate_clustered(10**6, 10),
        build_formula(10),
        "parquet",
        cluster="school",
    ),
    *(
        build_fit_case(
            f"fit, {n:,} × 5 {file_format}", lambda n=n: simulate_normal(n, 5), build_formula(5), file_format, HTTP_ONLY
        )
        for file_format, n in ROW_COUNT_BY_FORMAT.items()
    ),
    build_fit_case("wide, 20,000 × 100", lambda: simulate_normal(20_000, 100), build_formula(100)),
    build_fit_case(
        "500 levels, 50,000 rows",
        lambda: data.add_factors(simulate_normal(50_000, 3), site=500),
        build_formula(3, "site"),
    ),
    build_fit_case(
        "text-heavy, 200,000 rows",
        lambda: data.simulate_text_heavy(200_000),
        build_formula(2, "region", "device", "channel", "plan"),
    ),
    build_fit_case("rare events (0.2%), 300,000 × 6", lambda: simulate_normal(300_000, 6, -7), build_formula(6)),
    build_fit_case(
        "separated, 50,000 × 11",
        lambda: data.simulate_separated(50_000),
        build_formula(4, "site"),
        tolerance=1e-3,
        estimator="auto",
    ),
    build_fit_case("probit, 300,000 × 6", lambda: simulate_normal(300_000, 6), build_formula(6), link="probit"),
    build_fit_case(
        "profile intervals, 20,000 × 5", lambda: simulate_normal(20_000, 5), build_formula(5), intervals="profile"
    ),
    build_fit_case(
        "marginal effects, 75,000 × 5",
        lambda: simulate_normal(75_000, 5),
        build_formula(5),
        include=["marginal_effects"],
    ),
    build_fit_case("HTML report, 5,000 × 5", lambda: simulate_normal(5000, 5), build_formula(5), format="html"),
    BenchmarkCase("compare, 500 × 5", "compare", COMPARE_OPTIONS, lambda: simulate_normal(500, 5), "rows"),
    BenchmarkCase("compare, 300,000 × 5", "compare", COMPARE_OPTIONS, lambda: simulate_normal(300_000, 5)),
    BenchmarkCase(
        "segments, 250 of counts", "segments", SEGMENT_COUNT_OPTIONS, lambda: data.simulate_ab_counts(250), "rows"
    ),
    BenchmarkCase(
        "segments, 250 in 300,000 × 3",
        "segments",
        {"formula": build_formula(3), "by": "segment"},
        lambda: data.add_factors(simulate_normal(300_000, 3), segment=250),
    ),
    BenchmarkCase(
        "experiment, 10 × 4 × 50 in 200,000 rows",
        "experiment",
        EXPERIMENT_OPTIONS,
        lambda: data.simulate_experiment(200_000),
    ),
    BenchmarkCase(
        "experiment, with a covariate",
        "experiment",
        EXPERIMENT_OPTIONS | {"covariates": "x1"},
        lambda: data.simulate_experiment(200_000),
    ),
    BenchmarkCase(
        "experiment, from counts",
        "experiment",
        EXPERIMENT_OPTIONS | {"trials": "seen"},
        lambda: data.simulate_experiment_counts(200_000),
        "rows",
    ),
    BenchmarkCase("studies, 5", "studies", build_studies_options(5)),
    BenchmarkCase("studies, 500", "studies", build_studies_options(500)),
    # ystd and the peer draw different samples, so their biases agree only within Monte Carlo error.
    BenchmarkCase("simulate, 100 samples", "simulate", SIMULATION_CELL | REPLICATION_OPTIONS, tolerance=0.04),
    BenchmarkCase("simulate, 16,200 samples", "simulate", SIMULATION_GRID | REPLICATION_OPTIONS, tolerance=0.015),
]


def get_check_value(case, result):
    """Return the value in ystd's `result` that corresponds to the peer's `check`."""
    if case.operation == "segments":
        return result["effects"][0]["estimate"]
    if case.operation in ("experiment", "studies"):
        return result["effects"][-1]["y_std"]
    if case.operation == "compare":
        return result["changes"][0]["confounding"]
    if case.operation == "simulate":
        return [row for row in result["summary"] if row["method"] == "adjusted"][-1]["bias"]
    if "include" in case.options:
        return result["marginal_effects"][0]["estimate"]
    field = "conf_high" if "intervals" in case.options else "estimate" if "estimator" in case.options else "y_std"
    return next(row[field] for row in result["coefficients"] if row["term"] == "treat")
