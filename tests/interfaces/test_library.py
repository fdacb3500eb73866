"""The Python library preserves the host process's BLAS settings and accepts native Python values."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import ystd
from samples import catch_ystd_error, simulate_observations
from server_fixture import TRIAL_CSV

SCRIPT_PRELUDE = f"""
from concurrent.futures import ThreadPoolExecutor
import numpy, scipy.linalg, ystd
from threadpoolctl import ThreadpoolController, threadpool_limits

def threads():
    return {{library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}}

def fit(_=None):
    ystd.fit({str(TRIAL_CSV)!r}, "passed ~ treat + pretest + school")

def limited_to(count):
    with threadpool_limits(count):
        return threads()
"""
SCRIPTS = {
    "fits on many threads": """
with ThreadPoolExecutor(6) as pool:
    for _ in range(6):
        list(pool.map(fit, range(12)))
        assert threads() == {2}
""",
    "the host's limit on another thread": """
fit()
with ThreadPoolExecutor(1) as pool:
    assert pool.submit(limited_to, 3).result() == {3}
    pool.submit(fit).result()
    assert (limited_to(3), threads()) == ({3}, {2})
""",
    "a fit within the host's limit": """
from ystd.stats.linalg.threads import limit_blas_threads
with threadpool_limits(3):
    with limit_blas_threads():
        assert threads() == {1}
    assert threads() == {3}
assert threads() == {2}
""",
}


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="BLAS has one thread anyway")
@pytest.mark.parametrize("name", SCRIPTS)
def test_fit_restores_host_blas_thread_count(name):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SCRIPT_PRELUDE + SCRIPTS[name]], env=environment, check=True)


@pytest.mark.parametrize("kind", [lambda days: days, list, lambda days: days.to_numpy(), lambda days: days.date])
def test_date_objects_in_options_match_iso_strings(kind):
    frame = simulate_observations().assign(
        day=lambda f: pd.Timestamp("2020-01-01") + pd.to_timedelta(f.age.round(), "D")
    )
    result = ystd.fit(
        frame, "y ~ day", predict={"at": {"day": kind(pd.date_range("2020-02-01", periods=2, unit="ns"))}}
    )
    assert result == ystd.fit(frame, "y ~ day", predict={"at": {"day": ["2020-02-01", "2020-02-02"]}})


def test_render_escapes_lone_surrogate_and_rejects_partial_result():
    result = ystd.fit({"y": [0, 1, 0, 1, 1, 0], "g": ["a", "b\ud800"] * 3}, "y ~ g")
    assert "g[b\\\\ud800]" in ystd.render(result, "json")
    assert "whole result" in catch_ystd_error(ystd.render, result.model, "markdown").detail
