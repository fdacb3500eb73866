"""Metadata in binary files: SPSS case weights, category order and INT96 timestamps."""

import datetime as dt
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import ystd
from hostile import write_to_bytes
from samples import assert_results_match, assert_results_match_except_dates, catch_ystd_error, simulate_observations

FRAME = simulate_observations(n=120)
ROWS = np.arange(len(FRAME))


def write_weighted_sav(directory, weights, text_width):
    """Write a .sav file and return its bytes, with WEIGHT BY `wt` set in the header, and the source frame.

    `wt` follows a variable with missing-value codes and a labelled string of `text_width` bytes.
    """
    frame = FRAME[["y", "treat"]].assign(note="n" * text_width, wt=weights, x=FRAME.x)
    path = directory / "weighted.sav"
    pyreadstat.write_sav(frame, path, column_labels={"note": "Notes"}, missing_ranges={"y": [{"lo": 7, "hi": 9}]})
    content = bytearray(path.read_bytes())
    # A string variable has one record per 8 bytes, in 255-byte segments that each store 252 bytes of text.
    string_record_count = {3: 1, 20: 3, 300: 32 + 6}[text_width]
    struct.pack_into("<i", content, 76, 3 + string_record_count)
    return bytes(content), frame


@pytest.mark.parametrize("text_width", [3, 20, 300])
def test_spss_weight_variable_requires_weight_option(text_width, tmp_path):
    content, frame = write_weighted_sav(tmp_path, ROWS % 4 + 1, text_width)
    assert "Set frequency to 'wt'" in catch_ystd_error(ystd.fit, content, "y ~ treat").detail
    assert "weighting on" in catch_ystd_error(ystd.experiment, content, "y", "treat").detail
    for role in ("frequency", "sampling_weight", "trials"):
        assert_results_match(
            ystd.fit(content, "y ~ treat", **{role: "wt"}), ystd.fit(frame, "y ~ treat", **{role: "wt"})
        )


def test_spss_weight_of_one_is_ignored(tmp_path):
    assert ystd.fit(write_weighted_sav(tmp_path, 1, 3)[0], "y ~ treat").model.n == 120


@pytest.mark.parametrize("keep_pandas_metadata", [True, False])
def test_ordered_numeric_categories_in_parquet_require_levels(keep_pandas_metadata):
    levels = [4, 3, 2, 1]
    frame = FRAME.assign(rank=pd.Categorical(FRAME.school % 4 + 1, levels, ordered=True))
    table = pa.table(frame)
    table = table if keep_pandas_metadata else table.replace_schema_metadata()
    content = write_to_bytes(lambda output: parquet.write_table(table, output))
    formula = "ordered(rank) ~ treat"
    assert "Set the option levels" in catch_ystd_error(ystd.fit, content, formula).detail
    assert_results_match(ystd.fit(content, formula, levels=levels), ystd.fit(frame, formula))
    assert ystd.fit(frame.astype({"rank": int}).to_parquet(), formula).model.n == 120


def test_int96_timestamps_beyond_nanosecond_range_are_read(tmp_path):
    timestamps = [dt.datetime.fromisoformat(day) for day in ("1500-01-01", "2020-06-01", "9999-12-31")] * 40
    table = pa.table({"y": FRAME.y, "x": pa.array(timestamps, pa.timestamp("us"))})
    parquet.write_table(table, tmp_path / "part.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    for path in (tmp_path, tmp_path / "part.parquet"):
        assert_results_match_except_dates(ystd.fit(path, "y ~ x"), ystd.fit(table, "y ~ x"))
