"""Seeded synthetic data sets. Unless stated otherwise, each has the outcome `y` and the 0/1 predictor `treat`."""

import io

import numpy as np
import pandas as pd


def simulate_normal(row_count, predictor_count, intercept=0.0):
    """Simulate a logistic model with `treat` and `predictor_count - 1` standard normal predictors."""
    rng = np.random.default_rng(row_count + predictor_count)
    x = rng.normal(size=(predictor_count - 1, row_count)).round(6)
    treat = rng.integers(0, 2, row_count)
    latent = intercept + 0.5 * treat + rng.normal(0, predictor_count**-0.5, predictor_count - 1) @ x
    y = (latent + rng.logistic(size=row_count) > 0).astype(int)
    return pd.DataFrame({"y": y, "treat": treat} | {f"x{i + 1}": column for i, column in enumerate(x)})


def build_formula(predictor_count, *extra_terms):
    return " + ".join(["y ~ treat", *(f"x{i}" for i in range(1, predictor_count)), *extra_terms])


def add_factors(frame, **level_counts):
    """Return `frame` with one random text column per keyword in `level_counts`, which gives its number of levels."""
    rng = np.random.default_rng(1)
    labels = {
        name: np.array([f"{name} {i:03}" for i in range(level_count)]) for name, level_count in level_counts.items()
    }
    return frame.assign(**{name: rng.choice(levels, len(frame)) for name, levels in labels.items()})


def simulate_clustered(row_count, predictor_count):
    return simulate_normal(row_count, predictor_count).assign(
        school=np.random.default_rng(1).integers(0, 1000, row_count)
    )


def simulate_text_heavy(row_count):
    """Simulate data with four text factors and a long quoted column that the model does not use."""
    frame = add_factors(simulate_normal(row_count, 2), region=8, device=4, channel=6, plan=3)
    return frame.assign(comment=[f'Visit {i}, "as noted", with a remark, of some length' for i in range(row_count)])


def simulate_separated(row_count):
    """Simulate quasi-complete separation: one of the 8 levels of `site` has no events."""
    frame = add_factors(simulate_normal(row_count, 4), site=8)
    return frame.assign(y=frame.y.where(frame.site != "site 005", 0))


def simulate_ab_counts(segment_count):
    """Simulate event counts `y` out of `seen` trials for two arms per segment. Some arms have no events."""
    rng = np.random.default_rng(segment_count)
    trials = rng.lognormal(5.5, 1, 2 * segment_count).astype(int) + 10
    treat = np.tile([0, 1], segment_count)
    segment_names = np.repeat([f"s{i:04}" for i in range(segment_count)], 2)
    return pd.DataFrame(
        {"segment": segment_names, "treat": treat, "seen": trials, "y": rng.binomial(trials, 0.03 + treat / 100)}
    )


OUTCOMES = [f"y{i}" for i in range(10)]


def simulate_experiment(row_count):
    """Simulate ten outcomes with decreasing event rates in four arms and 50 segments.

    `treat` holds the arm, and 0 is the reference arm.
    """
    rng = np.random.default_rng(row_count)
    frame = pd.DataFrame({"treat": rng.integers(0, 4, row_count), "x1": rng.normal(size=row_count).round(6)})
    latent = 0.1 * frame.treat + 0.5 * frame.x1
    outcomes = {name: (latent + rng.logistic(size=row_count) > 0.3 * i).astype(int) for i, name in enumerate(OUTCOMES)}
    return add_factors(frame.assign(**outcomes), segment=50)


def simulate_experiment_counts(row_count):
    cells = simulate_experiment(row_count).groupby(["segment", "treat"])
    return cells[OUTCOMES].sum().assign(seen=cells.size()).reset_index()


def build_coefficient_table(term_count):
    """Build the rows of a coefficient table whose first term is `treat`."""
    names = ["treat", *(f"x{i}" for i in range(1, term_count))]
    return [
        {"term": name, "estimate": 1 / (i + 1), "std_error": 0.1, "variance": 0.25 + i} for i, name in enumerate(names)
    ]


def serialize_frame(frame, suffix, directory):
    """Return `frame` as bytes in the file format `suffix`. Only "sav" writes a file to `directory`."""
    path = directory / f"saved.{suffix}"
    if suffix == "sav":
        import pyreadstat

        pyreadstat.write_sav(frame, path)
        return path.read_bytes()
    buffer = io.BytesIO()
    {
        "csv": lambda: frame.to_csv(buffer, index=False),
        "csv.gz": lambda: frame.to_csv(buffer, index=False, compression={"method": "gzip", "compresslevel": 1}),
        "semicolons.csv": lambda: frame.to_csv(buffer, index=False, sep=";", decimal=","),
        "json": lambda: frame.to_json(buffer, orient="records"),
        "jsonl": lambda: frame.to_json(buffer, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(buffer),
        "arrow": lambda: frame.to_feather(buffer),
        "xlsx": lambda: frame.to_excel(buffer, index=False),
        "dta": lambda: frame.to_stata(buffer, write_index=False),
    }[suffix]()
    return buffer.getvalue()
