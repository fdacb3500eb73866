"""Frames and Arrow streams from other libraries give the same result as a dict of lists."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ystd
from hostile import write_to_bytes
from samples import assert_results_match, catch_ystd_error, simulate_observations
from server_fixture import ROOT
from ystd.limits import JOB_CONTEXT, JobContext, Limits

COLUMNS = simulate_observations(n=200).sort_values("site").to_dict("list")
FORMULA = "y ~ treat + x + site + school"
ARROW_TABLE = pa.table(COLUMNS)
POLARS_FRAME = pl.DataFrame(COLUMNS)
OBJECT_FRAME = POLARS_FRAME.with_columns(pl.Series(name, COLUMNS[name], pl.Object) for name in ("x", "site"))
RUN_END_TABLE = pa.table({name: pc.run_end_encode(ARROW_TABLE[name]) for name in COLUMNS})


def write_ipc(table):
    def write_stream(output):
        with pa.ipc.new_stream(output, table.schema) as writer:
            writer.write(table)

    return write_to_bytes(write_stream)


FRAME_FACTORIES = {
    "polars Object": lambda: OBJECT_FRAME,
    "lazy polars Object": OBJECT_FRAME.lazy,
    "dict of polars Object": OBJECT_FRAME.to_dict,
    "polars Int128": lambda: POLARS_FRAME.cast({"school": pl.Int128, "treat": pl.UInt128}),
    "DuckDB relation": lambda: duckdb.from_arrow(ARROW_TABLE),
    "DuckDB HUGEINT": lambda: duckdb.from_arrow(ARROW_TABLE).select("* REPLACE (school::HUGEINT AS school)"),
    "RecordBatch": lambda: ARROW_TABLE.to_batches()[0],
    "RecordBatchReader": lambda: ARROW_TABLE.to_reader(max_chunksize=64),
    "run-end encoding": lambda: RUN_END_TABLE,
    "sliced run-end encoding": lambda: pa.concat_tables([RUN_END_TABLE.slice(0, 33), RUN_END_TABLE.slice(33)]),
    "run-end encoding in a file": lambda: write_ipc(RUN_END_TABLE),
}


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}])
@pytest.mark.parametrize("name", FRAME_FACTORIES)
def test_frame_matches_lists(name, options):
    assert_results_match(
        ystd.fit(FRAME_FACTORIES[name](), FORMULA, **options), ystd.fit(COLUMNS, FORMULA, **options), rel=1e-12
    )


def test_int128_cluster_codes_stay_distinct():
    frame = POLARS_FRAME.with_columns(
        code=pl.Series([10**30 + school for school in COLUMNS["school"]], dtype=pl.Int128)
    )
    assert ystd.fit(frame, "y ~ x", cluster="code").model.clusters == 30


@pytest.mark.parametrize(
    "series", [pl.Series([object()] * 200, dtype=pl.Object), pl.Series([[1]] * 200, dtype=pl.List(pl.Int128))]
)
def test_non_scalar_column_is_rejected_only_if_used(series):
    frame = POLARS_FRAME.with_columns(other=series)
    assert "Each cell must be a single number or string" in catch_ystd_error(ystd.fit, frame, "y ~ other").detail
    assert ystd.fit(frame, FORMULA).model.n == 200


@pytest.mark.parametrize("column", [POLARS_FRAME["y"], ARROW_TABLE["y"], simulate_observations().y, 5])
def test_single_column_is_rejected(column):
    assert "Pass a data frame" in catch_ystd_error(ystd.fit, column, "y ~ 1").detail


@pytest.mark.parametrize("name", ["DuckDB relation", "RecordBatchReader"])
def test_lazy_source_stops_at_row_limit(name):
    with JOB_CONTEXT.set(JobContext(Limits(rows=100))):
        assert "YSTD_MAX_ROWS" in catch_ystd_error(ystd.fit, FRAME_FACTORIES[name](), FORMULA).detail


def test_studies_accepts_relation_and_stream():
    table = pl.read_csv(ROOT / "examples" / "studies.csv").to_arrow()
    for data in (duckdb.from_arrow(table), table.to_reader()):
        assert ystd.studies(data) == ystd.studies(table)
