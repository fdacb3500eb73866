"""Simulation designs in which a naive default method has an inflated type I error rate.

Each `simulate_*` function draws one sample and returns a p-value, or 1.0 or 0.0 for whether an interval contains the
null value. With `effect=0` the null hypothesis is true.
"""

from functools import partial

import numpy as np
from scipy import special

import ystd

LOGISTIC_VARIANCE = np.pi**2 / 3


def draw_segments(rng, sizes, slopes, effects, intercept=0.0, treated_proportion=0.5):
    """Return columns with the latent outcome, for one slope and one effect per segment."""
    segment = np.repeat(np.arange(len(sizes)), sizes)
    treat = (rng.random(len(segment)) < treated_proportion) * 1
    x = rng.normal(size=len(segment))
    latent = intercept + np.take(effects, segment) * treat + np.take(slopes, segment) * x
    latent += rng.logistic(size=len(segment))
    return {"segment": segment, "treat": treat, "x": x, "latent": latent, "y": latent > 0.5}


def get_heterogeneity(columns, field, formula="y ~ treat + x", **options):
    test = ystd.segments(columns, formula, "segment", **options).heterogeneity
    return test and getattr(test, field)


def simulate_unequal_slopes(rng, effect, sizes=(2000, 2000), **design):
    slopes = np.resize([0.3, 2.5], len(sizes))
    columns = draw_segments(rng, sizes, slopes, np.resize([1, 1 + effect], len(sizes)), **design)
    return get_heterogeneity(columns, "p_value")


def simulate_unequal_thresholds(rng, effect, sizes=(1500, 1500)):
    columns = draw_segments(rng, sizes, np.zeros(len(sizes)), np.resize([1, 1 + effect], len(sizes)))
    narrow_grades, wide_grades = (
        np.digitize(columns["latent"], thresholds) for thresholds in ([0, 0.5, 1], [-2, 0.5, 3])
    )
    columns["grade"] = np.where(columns["segment"] % 2, wide_grades, narrow_grades)
    return get_heterogeneity(columns, "p_value", "ordered(grade) ~ treat")


def simulate_clustered_slopes(rng, effect):
    """Simulate four segments of eight schools, with school-level treatment and a school-level covariate."""
    school = np.repeat(np.arange(32), 40)
    segment = school // 8
    treat = school % 2
    x = rng.normal(size=32)[school]
    latent = (0.5 + effect * (segment % 2)) * treat + (0.2 + segment % 2) * x + rng.normal(0, 0.4, 32)[school]
    columns = {"segment": segment, "treat": treat, "x": x, "school": school}
    return get_heterogeneity(columns | {"y": latent + rng.logistic(size=len(x)) > 0}, "p_value", cluster="school")


def simulate_many_covariates(rng, effect, sizes):
    """Simulate an 8-level factor and a covariate that is correlated with treatment and has unequal slopes."""
    columns = draw_segments(rng, sizes, np.zeros(len(sizes)), np.resize([1, 1 + effect], len(sizes)))
    x = columns["x"] + 0.5 * columns["treat"]
    columns |= {
        "x": x,
        "y": columns["latent"] + 2 * (columns["segment"] % 2) * x > 0.5,
        "f": rng.integers(0, 8, len(x)),
    }
    return get_heterogeneity(columns, "p_value", "y ~ treat + x + factor(f)")


def simulate_spanning_clusters(rng, effect, sign=1, formula="y ~ treat", **options):
    """Simulate 30 schools that span both segments, with school-level treatment.

    Each school's random intercept is multiplied by `sign` in the second segment.
    """
    school = np.arange(2100) % 30
    segment = np.arange(2100) // 1050
    latent = effect * segment * (school % 2) + np.where(segment, sign, 1) * rng.normal(0, 0.8, 30)[school]
    columns = {"school": school, "segment": segment, "treat": school % 2, "y": latent + rng.logistic(size=2100) > 0}
    return get_heterogeneity(columns, "y_std_p_value", formula, **options)


def simulate_equal_y_std(rng, effect, sizes=(2000, 2000), y_std=0.3, **design):
    """Simulate unequal covariate slopes, with b chosen so that y_std is equal across segments when `effect=0`."""
    slopes = np.resize([0.3, 2.5], len(sizes))
    segment_y_std = np.resize([y_std, y_std + effect], len(sizes))
    proportion = design.get("treated_proportion", 0.5)
    b = segment_y_std * np.sqrt(
        (slopes**2 + LOGISTIC_VARIANCE) / (1 - proportion * (1 - proportion) * segment_y_std**2)
    )
    return get_heterogeneity(draw_segments(rng, sizes, slopes, b, **design), "y_std_p_value")


def simulate_arms(rng, effect):
    """Simulate three arms in four segments of 400 observations."""
    segment = np.arange(1600) % 4
    arm = rng.integers(0, 3, 1600)
    x = rng.normal(size=1600)
    latent = (0.5 + effect * (segment % 2)) * (arm > 0) + x + rng.logistic(size=1600)
    columns = {"segment": segment, "arm": arm, "x": x, "y": latent > 0}
    return ystd.experiment(columns, "y", "arm", covariates="x", by="segment").heterogeneity[0].y_std_p_value


def simulate_small_arm(rng, effect, **options):
    sizes = np.array([50_000, 50])
    events = rng.binomial(sizes, special.expit(special.logit(0.0004) + effect * np.arange(2)))
    columns = {"treat": [0, 1], "y": events, "n": sizes}
    return ystd.fit(columns, "y ~ treat", trials="n", **options).coefficients[1].p_value


def simulate_school_counts(rng, effect, school_count, sd=0.4, treated_count=None):
    treat = np.arange(school_count) < (treated_count or school_count / 2)
    sizes = rng.integers(50, 250, school_count)
    events = rng.binomial(sizes, special.expit(effect * treat + rng.normal(0, sd, school_count)))
    columns = {"treat": treat, "y": events, "n": sizes}
    return ystd.fit(columns, "y ~ treat", trials="n", check_missing_codes=False).coefficients[1].p_value


def simulate_weighted_clusters(rng, effect):
    school = np.repeat(np.arange(40), 25)
    treat = school < 4
    latent = effect * treat + rng.normal(0, 0.6, 40)[school] + rng.logistic(size=len(school))
    columns = {"school": school, "treat": treat, "y": latent > 0, "w": rng.uniform(0.5, 2, len(school))}
    return ystd.fit(columns, "y ~ treat", cluster="school", sampling_weight="w").coefficients[1].p_value


def simulate_skewed_weights(rng, effect):
    treat = np.arange(300) < 60
    columns = {"treat": treat, "y": effect * treat + rng.logistic(size=300) > 0, "w": rng.lognormal(0, 1, 300)}
    return ystd.fit(columns, "y ~ treat", sampling_weight="w").coefficients[1].p_value


def simulate_confounding(rng, effect, row_count=1000, treated_proportion=0.15, sd_ratio=2.0):
    treat = rng.random(row_count) < treated_proportion
    z = effect * treat + np.where(treat, sd_ratio, 1) * rng.normal(size=row_count)
    columns = {"treat": treat, "z": z, "y": treat + 1.5 * z + rng.logistic(size=row_count) > 0.5}
    (change,) = ystd.compare(columns, ["y ~ treat", "y ~ treat + z"]).changes
    return float(change.y_std_confounding_conf_low <= 0 <= change.y_std_confounding_conf_high)


def simulate_pair_dummies(rng, effect):
    """Test b = 1 in 150 matched pairs."""
    pair, treat = np.divmod(np.arange(300), 2)
    latent = (1 - effect) * treat + rng.normal(size=150)[pair] + rng.logistic(size=300)
    (coefficient,) = ystd.fit(
        {"pair": pair, "treat": treat, "y": latent > 0.5}, "y ~ treat + factor(pair)"
    ).coefficients
    return float(coefficient.conf_low <= 1 <= coefficient.conf_high)


def simulate_common_effect(rng, effect, sizes=(2000, 2000)):
    """Test b = 1 for the common effect of segments with unequal slopes."""
    columns = draw_segments(rng, sizes, np.resize([0.3, 2.5], len(sizes)), np.full(len(sizes), 1 - effect))
    coefficient = ystd.segments(columns, "y ~ treat + x", "segment").common
    return float(coefficient.conf_low <= 1 <= coefficient.conf_high)


# Design name -> (simulation function, effect size at which power is measured).
DEFAULT_DESIGNS = {
    "`heterogeneity`: unequal slopes, 2 segments of 2,000": (simulate_unequal_slopes, 0.5),
    "`heterogeneity`: unequal slopes, 40 segments of 45": (partial(simulate_unequal_slopes, sizes=[45] * 40), 1.5),
    "`heterogeneity`: 8 covariates, segments of 5,000 and 250": (
        partial(simulate_many_covariates, sizes=[5000, 250]),
        1,
    ),
    "`heterogeneity`: 8 covariates, 12 segments of 120": (partial(simulate_many_covariates, sizes=[120] * 12), 1.5),
    "`heterogeneity`: unequal slopes, 2 of 1,000 and 30 of 10": (
        partial(simulate_unequal_slopes, sizes=[1000] * 2 + [10] * 30),
        1,
    ),
    "`heterogeneity`: unequal slopes, 8 of 1,000, 3% treated, rare": (
        partial(simulate_unequal_slopes, sizes=[1000] * 8, intercept=-3, treated_proportion=0.03),
        1.5,
    ),
    "`heterogeneity`: unequal slopes, 4 segments of 8 clusters": (simulate_clustered_slopes, 1.5),
    "`heterogeneity`: unequal thresholds, 2 segments of 1,500": (simulate_unequal_thresholds, 0.4),
    "`heterogeneity`: unequal thresholds, 20 segments of 50": (
        partial(simulate_unequal_thresholds, sizes=[50] * 20),
        1.2,
    ),
    "`common`: b missed, unequal slopes, 2 segments of 2,000": (simulate_common_effect, 0.2),
    "`common`: b missed, unequal slopes, 40 segments of 80": (partial(simulate_common_effect, sizes=[80] * 40), 0.3),
    "`y_std_p_value`: unequal b, 2 segments of 2,000": (simulate_equal_y_std, 0.15),
    "`y_std_p_value`: unequal b, 10 segments of 100": (partial(simulate_equal_y_std, sizes=[100] * 10), 0.4),
    "`y_std_p_value`: unequal b, 40 segments of 200": (partial(simulate_equal_y_std, sizes=[200] * 40), 0.2),
    "`y_std_p_value`: unequal b, 10 of 150, y_std 0.8": (
        partial(simulate_equal_y_std, sizes=[150] * 10, y_std=0.8),
        0.3,
    ),
    "`y_std_p_value`: unequal b, 6 of 2,000, 20% treated, rare": (
        partial(simulate_equal_y_std, sizes=[2000] * 6, intercept=-2.5, treated_proportion=0.2),
        0.2,
    ),
    "`y_std_p_value`: 30 clusters span 2 segments": (partial(simulate_spanning_clusters, cluster="school"), 0.6),
    "`y_std_p_value`: the same, opposite cluster effects": (
        partial(simulate_spanning_clusters, sign=-1, cluster="school"),
        1.5,
    ),
    "`y_std_p_value`: the same, with a random intercept": (
        partial(simulate_spanning_clusters, formula="y ~ treat + (1 | school)"),
        0.6,
    ),
    "`y_std_p_value`: 3 arms in 4 segments of 400": (simulate_arms, 0.8),
    "Firth: 50 against 50,000 at a rate of 0.04%": (simulate_small_arm, 4.5),
    "Firth: the same, with `robust`": (partial(simulate_small_arm, robust=True), 4.5),
    "counts: 40 schools": (partial(simulate_school_counts, school_count=40), 0.4),
    "counts: 6 schools": (partial(simulate_school_counts, school_count=6), 1),
    "counts: 1 treated school of 20": (partial(simulate_school_counts, school_count=20, treated_count=1), 1.5),
    "counts: 40 schools that do not differ": (partial(simulate_school_counts, school_count=40, sd=0), 0.15),
    "`sampling_weight`: 4 treated clusters of 40": (simulate_weighted_clusters, 1.5),
    "`sampling_weight`: 300 rows, lognormal weights": (simulate_skewed_weights, 1.2),
    "`y_std_confounding`: the covariate's SD doubles in a small arm": (simulate_confounding, 0.4),
    "`y_std_confounding`: a trial of 10,000": (
        partial(simulate_confounding, row_count=10_000, treated_proportion=0.5, sd_ratio=1),
        0.05,
    ),
    "dummies for 150 pairs: b missed": (simulate_pair_dummies, 0.7),
}
