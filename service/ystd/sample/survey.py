"""Encode identifier columns as groups, and build a survey's clusters and strata."""

import numpy as np

from ystd.columns.types import CategoricalColumn, Column, NumericColumn, factorize_values
from ystd.errors import InvalidData, quote_value
from ystd.sample.selection import ColumnSelection
from ystd.schemas.options import ROW_CLUSTER, DataOptions
from ystd.stats.arrays import Bools, Floats, Ints
from ystd.stats.inference.sandwich import Strata
from ystd.stats.linalg.matrix import IndicatorMatrix


def encode_groups(column: Column, rows: Ints | None) -> IndicatorMatrix:
    """Encode `column` as consecutive group codes at the indexes `rows` (None for all), which must not be missing."""
    column = column if rows is None else column.take(rows)
    if isinstance(column, CategoricalColumn):
        column = column.drop_unused_levels()
        return IndicatorMatrix(column.codes, len(column.levels))
    values, codes = factorize_values(column.values)
    return IndicatorMatrix(codes, len(values))


def cross_groups(outer: IndicatorMatrix, inner: IndicatorMatrix) -> IndicatorMatrix:
    """Return one group per combination that occurs, ordered by `outer` and then by `inner`."""
    combinations, codes = factorize_values((outer.codes * inner.group_count + inner.codes).astype(float))
    return IndicatorMatrix(codes, len(combinations))


def build_survey_design(
    selection: ColumnSelection,
    options: DataOptions,
    row_weights: Floats,
    rows: Ints | None,
    sampled_mask: Bools | None,
    imputation_count: int,
) -> tuple[IndicatorMatrix | None, Strata | None]:
    """Return the clusters and the strata of the rows at the indexes `rows` (None for all), each None if not applicable.

    Strata are returned if `options` sets `strata`, or `sampling_weight` with `subset` or `cluster` (one stratum). Every
    row in `sampled_mask` (None for all) with a known stratum, cluster and count then counts toward its stratum's
    sampling units, even if the model does not use it. `row_weights` is the number of observations in each row of the
    source. Raise `InvalidData` if there are too few clusters or sampling units to estimate a variance.
    """
    cluster = None
    if options.cluster:
        is_per_row = options.cluster == ROW_CLUSTER
        cluster = (
            NumericColumn(np.arange(len(row_weights), dtype=float))
            if is_per_row
            else selection.identifiers[options.cluster]
        )
    if not options.strata and not (options.sampling_weight and (options.subset or options.cluster)):
        clusters = None if cluster is None else encode_groups(cluster, rows)
        if clusters and clusters.group_count < 2:
            raise InvalidData(
                f"Column {quote_value(options.cluster)} has 1 distinct value; clustered standard errors require at "
                "least 2 clusters."
            )
        return clusters, None

    stratum = selection.identifiers[options.strata] if options.strata else NumericColumn(np.zeros(len(row_weights)))
    known_mask = (
        ~stratum.get_missing_mask()
        & ~np.isnan(row_weights)
        & (True if cluster is None else ~cluster.get_missing_mask())
    )
    design_rows = np.flatnonzero(known_mask if sampled_mask is None else known_mask & sampled_mask)
    used_indexes = slice(None) if rows is None else np.searchsorted(design_rows, rows)
    strata = encode_groups(stratum, design_rows)
    clusters = None
    if cluster is None:
        unit_counts = strata.rmatvec(row_weights[design_rows]) / imputation_count
    else:
        # Codes may restart in each stratum.
        clusters = cross_groups(strata, encode_groups(cluster, design_rows))
        cluster_strata = np.empty(clusters.group_count, np.intp)
        cluster_strata[clusters.codes] = strata.codes
        unit_counts = np.bincount(cluster_strata).astype(float)
        clusters = clusters.take(used_indexes)
    used_strata = Strata(strata, unit_counts).take(used_indexes)
    if used_strata.unit_counts.max() < 2:
        raise InvalidData(
            "No stratum has two sampling units, so standard errors cannot be estimated. "
            "Check strata and cluster, or merge strata."
        )
    return clusters, used_strata
