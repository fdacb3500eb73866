"""Time ordinal and grouped models: ystd's full result against bare fits in R and statsmodels, and scaling with size.

The R peers require rms, lme4 and survival, which are on conda-forge. Set RSCRIPT to that installation's Rscript.
"""

import os
import subprocess
import tracemalloc
from functools import partial

import numpy as np

import datasets
import ystd
from harness import print_row, print_table_header, time_interleaved

R_SCRIPT_TEMPLATE = """
data <- read.csv("{file}"); suppressMessages(library({package})); times <- c()
while (length(times) < 5 && sum(times) < 8) times <- c(times, system.time(fit <- {call})[["elapsed"]])
cat(median(times), {coefficient}[["treat"]])
"""


def simulate_grouped(group_count, group_size, predictor_count=4, level_count=2):
    frame = datasets.simulate_normal(group_count * group_size, predictor_count)
    rng = np.random.default_rng(group_count)
    group = rng.permutation(group_count * group_size) % group_count
    latent = 0.5 * frame.treat + 0.6 * frame.x1 + rng.normal(0, 0.8, group_count)[group] + rng.logistic(size=len(group))
    return frame.assign(y=np.digitize(latent, np.linspace(-2, 2, level_count + 1)[1:-1] * 1.5), g=group)


def time_r_fit(frame, directory, package, call, coefficient="coef(fit)"):
    """Run `call` in R, and return the median seconds and the coefficient of `treat`, or None if the script fails."""
    frame.to_csv(csv_path := directory / "frame.csv", index=False)
    script = R_SCRIPT_TEMPLATE.format(file=csv_path, package=package, call=call, coefficient=coefficient)
    process = subprocess.run([os.environ.get("RSCRIPT", "Rscript"), "-e", script], capture_output=True, text=True)
    return tuple(map(float, process.stdout.split())) if process.returncode == 0 else None


def time_ordered_model(frame):
    """Fit statsmodels' `OrderedModel`, and return the median seconds and the coefficient of `treat`."""
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(frame.y.values, frame.drop(columns=["y", "g"]).values, distr="logit")
    (b,), (seconds,) = time_interleaved(lambda: model.fit(method="lbfgs", maxiter=500, disp=False).params[0])
    return seconds, b


def benchmark_against_peers(directory):
    print_table_header("whole `ystd.fit`", "ms", "peer's bare fit", "ms", "ratio")

    def print_comparison(name, call, peers):
        (result,), (ystd_seconds,) = time_interleaved(call)
        b = next(coefficient.estimate for coefficient in result.coefficients if coefficient.term == "treat")
        for peer, run_peer in peers.items():
            if not (peer_result := run_peer()):
                print_row(name, f"{1000 * ystd_seconds:,.0f}", peer, "not installed", "")
                continue
            assert abs(peer_result[1] - b) < 5e-3, f"{name}: {b} against {peer_result[1]}"
            print_row(
                name,
                f"{1000 * ystd_seconds:,.0f}",
                peer,
                f"{1000 * peer_result[0]:,.0f}",
                f"**{peer_result[0] / ystd_seconds:.1f}×**",
            )

    frame = simulate_grouped(200_000, 1, 10, 5)
    formula = datasets.build_formula(10)
    peers = {
        "`rms::lrm`": partial(time_r_fit, frame, directory, "rms", f"lrm({formula}, data)"),
        "`OrderedModel`": partial(time_ordered_model, frame),
    }
    print_comparison("ordinal, 200,000 × 10, 5 levels", partial(ystd.fit, frame, "ordered(y)" + formula[1:]), peers)
    for group_count in (200, 2000):
        frame = simulate_grouped(group_count, 50)
        formula = datasets.build_formula(4, "(1 | g)")
        peer = partial(time_r_fit, frame, directory, "lme4", f"glmer({formula}, data, binomial)", "fixef(fit)")
        print_comparison(
            f"random intercept, {group_count:,} × 50", partial(ystd.fit, frame, formula), {"`glmer`": peer}
        )
    frame = simulate_grouped(20_000, 5)
    formula = datasets.build_formula(4)
    peer = partial(time_r_fit, frame, directory, "survival", f"clogit({formula} + strata(g), data)")
    print_comparison("`absorb`, 20,000 sets of 5", partial(ystd.fit, frame, formula, absorb="g"), {"`clogit`": peer})


def benchmark_cr2(_):
    print_table_header("1,000,000 × 10", "`cr1`, ms", "`cr2`, ms", "ratio")
    for cluster_count in (1000, 100_000):
        call = partial(
            ystd.fit,
            simulate_grouped(cluster_count, 10**6 // cluster_count, 10),
            datasets.build_formula(10),
            cluster="g",
        )
        _, durations = time_interleaved(partial(call, cluster_method="cr1"), call, min_seconds=5)
        print_row(
            f"{cluster_count:,} clusters",
            *(f"{1000 * seconds:,.0f}" for seconds in durations),
            f"{durations[1] / durations[0]:.2f}",
        )


def benchmark_group_scaling(_):
    print_table_header("groups of 5, 10 predictors", "20,000, ms", "200,000, ms", "growth", "MB allocated at 200,000")
    frames = [simulate_grouped(group_count, 5, 10) for group_count in (20_000, 200_000)]
    for name, extra_terms, options in (("`absorb`", (), {"absorb": "g"}), ("random intercept", ("(1 | g)",), {})):
        calls = [partial(ystd.fit, frame, datasets.build_formula(10, *extra_terms), **options) for frame in frames]
        _, durations = time_interleaved(*calls)
        tracemalloc.start()
        calls[1]()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print_row(
            name,
            *(f"{1000 * seconds:,.0f}" for seconds in durations),
            f"{durations[1] / durations[0]:.1f}×",
            f"{peak_mb:,.0f}",
        )


def benchmark_models(directory):
    for run_benchmark in (benchmark_against_peers, benchmark_cr2, benchmark_group_scaling):
        run_benchmark(directory)
