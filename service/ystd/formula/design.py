"""The terms and factor codings of a model, which build its design matrix, or patches to it, for any table."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from operator import mul

import numpy as np

from ystd.columns.types import CategoricalColumn, ColumnTable
from ystd.errors import Collinear, InvalidData, format_value_list, quote_value
from ystd.formula.expressions import (
    ColumnReference,
    Expression,
    FactorCall,
    RowValues,
    differentiate_expression,
    evaluate_expression,
    format_expression,
    list_variables,
)
from ystd.formula.terms import Term, format_term
from ystd.limits import check_deadline, check_limit, get_job_context
from ystd.stats.arrays import Floats, Ints
from ystd.stats.linalg.matrix import BLOCK_CELLS, DesignMatrix, DesignPatch, IndicatorMatrix
from ystd.stats.linalg.threads import map_parallel

INTERCEPT = "(Intercept)"
# A factor with at least this many dummy columns is cheaper to store as integer codes.
MIN_ENCODED_COLUMNS = 12


@dataclass(frozen=True)
class FactorCoding:
    """The dummy coding of a factor in one term."""

    name: str
    levels: tuple[str, ...]
    dropped_count: int
    """1 if the reference level, which is the first level, has no column; otherwise 0."""

    @property
    def column_count(self) -> int:
        return len(self.levels) - self.dropped_count


@dataclass(frozen=True)
class TermBlock:
    """The design columns of one term.

    Each row is nonzero in at most one column, where it equals the product of the term's numeric expressions. In the
    methods, `shape` is the shape of a per-row array: (..., rows).
    """

    term: Term
    codings: dict[Expression, FactorCoding]
    start_index: int
    column_count: int

    @cached_property
    def dependencies(self) -> set[Hashable]:
        """The table keys that the term depends on: its factor expressions and the names of their variables."""
        return {*self.term, *(name for expression in self.term for name in list_variables(expression))}

    @cached_property
    def numeric_expressions(self) -> list[Expression]:
        """The term's factor expressions that are not dummy-coded."""
        return [expression for expression in self.term if expression not in self.codings]

    def list_name_components(self) -> list[tuple[str, ...]]:
        """Return, for each column, the labels that are joined with `:` to form its name."""
        labels = [
            [f"{coding.name}[{level}]" for level in coding.levels[coding.dropped_count :]]
            if (coding := self.codings.get(expression))
            else [format_expression(expression)]
            for expression in self.term
        ]
        # As in R, the level of the first factor varies fastest.
        return [components[::-1] for components in product(*reversed(labels))]

    def build_matrix(self, table: ColumnTable, shape: tuple[int, ...]) -> DesignMatrix:
        """Evaluate the term's columns on `table`."""
        return self._scatter_product(
            [evaluate_expression(expression, table) for expression in self.numeric_expressions], table, shape
        )

    def build_column(self, column_index: int, table: ColumnTable, shape: tuple[int, ...]) -> Floats:
        """Return the column at `column_index`, counted over the whole design, with shape (..., rows)."""
        selector = np.zeros((*shape[:-1], self.column_count))
        selector[..., column_index - self.start_index] = 1
        return self.build_matrix(table, shape).matvec(selector)

    def write_dense(self, table: ColumnTable, target: Floats) -> None:
        """Write the term's columns into `target`, of shape (..., column_count, rows)."""
        check_deadline()
        matrix = self.build_matrix(table, (*target.shape[:-2], target.shape[-1])).densify_if_narrow()
        if matrix.groups and matrix.groups.values is not None:
            target[...] = 0
            np.put_along_axis(target, matrix.groups.codes[..., None, :], matrix.groups.values[..., None, :], -2)
        else:
            target[...] = matrix.dense

    def compute_derivatives(self, table: ColumnTable, shape: tuple[int, ...], name: str) -> list[DesignMatrix]:
        """Return the product-rule summands of the derivative of the term's columns with respect to variable `name`."""
        slopes = {
            expression: slope
            for expression in self.numeric_expressions
            if (slope := differentiate_expression(expression, table, name)) is not None
        }
        return [
            self._scatter_product(
                [
                    slope,
                    *(
                        evaluate_expression(cofactor, table)
                        for cofactor in self.numeric_expressions
                        if cofactor != expression
                    ),
                ],
                table,
                shape,
            )
            for expression, slope in slopes.items()
        ]

    def _scatter_product(
        self, multiplicands: list[RowValues], table: ColumnTable, shape: tuple[int, ...]
    ) -> DesignMatrix:
        """Build the matrix that has each row's product of `multiplicands` in the column of its factor levels."""
        codes: np.intp | Ints = np.intp(0)
        stride = 1
        for coding in self.codings.values():
            factor_codes = get_level_codes(table, coding.name) - coding.dropped_count
            multiplicands = [*multiplicands, (factor_codes >= 0).astype(float)]
            codes = codes + np.maximum(factor_codes, 0) * stride
            stride = stride * coding.column_count
        row_values = reduce(mul, multiplicands)
        if row_values.shape != shape:
            row_values = np.full(shape, row_values)
        if self.column_count == 1:
            return DesignMatrix(row_values[..., None, :])
        return DesignMatrix.from_groups(IndicatorMatrix(np.broadcast_to(codes, shape), self.column_count, row_values))


def get_level_codes(table: ColumnTable, name: str) -> Ints:
    """Return the level code of each row of the categorical column `name`."""
    column = table[name]
    assert isinstance(column, CategoricalColumn)
    return column.codes


@dataclass(frozen=True)
class Design:
    """The column structure of a design matrix: the intercept at index 0, followed by one block per term."""

    blocks: tuple[TermBlock, ...]
    column_count: int

    @cached_property
    def column_names(self) -> list[str]:
        """The name of each column, starting with the intercept."""
        return [
            INTERCEPT,
            *(":".join(components) for block in self.blocks for components in block.list_name_components()),
        ]

    @property
    def reference_levels(self) -> dict[str, str]:
        """The reference level of each factor, by factor name."""
        return {coding.name: coding.levels[0] for block in self.blocks for coding in block.codings.values()}

    def find_block(self, column_index: int) -> TermBlock:
        """Return the block that contains `column_index`, which must not be the intercept's."""
        return next(block for block in self.blocks if column_index < block.start_index + block.column_count)

    def is_isolated(self, block: TermBlock) -> bool:
        """Return whether no other term uses the variables of `block`."""
        return all(
            other_block is block or other_block.dependencies.isdisjoint(block.dependencies)
            for other_block in self.blocks
        )

    def find_largest_factor(self) -> TermBlock | None:
        """Return the main effect with the most columns, or None if none has at least `MIN_ENCODED_COLUMNS`."""
        candidates = [
            block for block in self.blocks if len(block.term) == 1 and block.column_count >= MIN_ENCODED_COLUMNS
        ]
        return max(candidates, key=lambda block: block.column_count, default=None)

    def build_matrix(
        self, table: ColumnTable, shape: tuple[int, ...], encoded_block: TermBlock | None = None
    ) -> tuple[DesignMatrix, Ints]:
        """Return the design matrix of `table`, and the coefficient index of each of its columns.

        `shape` is (..., rows). The matrix starts with the intercept or, if `encoded_block` is given, with one intercept
        per level of that factor, stored as integer codes.
        """
        coefficient_indexes = [0]
        groups = None
        if encoded_block:
            (coding,) = encoded_block.codings.values()
            groups = IndicatorMatrix(get_level_codes(table, coding.name), len(coding.levels))
            coefficient_indexes += range(
                encoded_block.start_index, encoded_block.start_index + encoded_block.column_count
            )
        dense_column_count = self.column_count - (groups.group_count if groups else 0)
        remedy = "Use fewer terms, or send grouped counts (see trials and frequency)."
        check_limit("cells", dense_column_count * math.prod(shape), "design cells (rows × coefficients)", remedy)
        dense = np.empty((*shape[:-1], dense_column_count, shape[-1]))
        targets = []
        dense[..., : 0 if encoded_block else 1, :] = 1
        for block in self.blocks:
            if block is not encoded_block:
                dense_start = len(coefficient_indexes) - (groups.group_count if groups else 0)
                targets.append((block, dense[..., dense_start : dense_start + block.column_count, :]))
                coefficient_indexes += range(block.start_index, block.start_index + block.column_count)
        map_parallel(lambda pair: pair[0].write_dense(table, pair[1]), targets, dense.size > BLOCK_CELLS)
        return DesignMatrix(dense, groups), np.array(coefficient_indexes)

    def build_counterfactual_patches(
        self, table: ColumnTable, shape: tuple[int, ...], settings: ColumnTable, offset: int = 0
    ) -> list[DesignPatch]:
        """Return the patches that convert the matrix of `table` to the one in which every row has `settings`.

        `offset` is added to the starting column index of each patch.
        """
        counterfactual_table = table | settings
        patches = []
        for block in (block for block in self.blocks if not block.dependencies.isdisjoint(settings)):
            start = block.start_index + offset
            observed = block.build_matrix(table, shape).densify_if_narrow()
            if observed.groups:
                patches += [
                    DesignPatch(start, observed, -1),
                    DesignPatch(start, block.build_matrix(counterfactual_table, shape)),
                ]
                continue
            # If `settings` fixes every variable of the term, one row is broadcast to all rows.
            row_count = (
                1 if all(name in settings for name in block.dependencies if isinstance(name, str)) else shape[-1]
            )
            counterfactual = block.build_matrix(counterfactual_table, (*shape[:-1], row_count)).densify_if_narrow()
            patches.append(DesignPatch(start, DesignMatrix(counterfactual.dense - observed.dense)))
        return patches

    def build_derivative_patches(self, table: ColumnTable, shape: tuple[int, ...], name: str) -> list[DesignPatch]:
        """Return patches that sum to the derivative of the design matrix with respect to the variable `name`."""
        blocks = (block for block in self.blocks if name in block.dependencies)
        return [
            DesignPatch(block.start_index, summand)
            for block in blocks
            for summand in block.compute_derivatives(table, shape, name)
        ]


def get_factor_column(expression: Expression, table: ColumnTable) -> CategoricalColumn | None:
    """Return the categorical column of `expression` if it is dummy-coded, or None if it is numeric.

    Raises `InvalidData` if a column outside `factor()` has value labels for only some of its values.
    """
    if not isinstance(expression, ColumnReference | FactorCall):
        return None
    column = table[expression.name]
    if not isinstance(column, CategoricalColumn) or (column.is_number and isinstance(expression, ColumnReference)):
        return None
    if column.is_partly_labelled and isinstance(expression, ColumnReference):
        text_levels = [level for level in column.levels if not level.lstrip("-").replace(".", "").isdigit()]
        raise InvalidData(
            f"Column {quote_value(expression.name)} has value labels ({format_value_list(text_levels, 3)}) for only "
            "some of its numbers. Add those that mean missing to missing_values, or wrap it in I() to use the "
            "numbers or in factor() to use levels."
        )
    return column


def build_design(terms: Sequence[Term], table: ColumnTable) -> Design:
    """Build the design of `terms`, using R's rule for coding factors.

    A factor's reference level is dropped if the remainder of its term is contained in an earlier term or is empty.
    Raises `Collinear` if a factor has only one level.
    """
    blocks: list[TermBlock] = []
    earlier_terms: list[set[Expression]] = [set()]
    column_count = 1
    for term in terms:
        check_deadline()
        codings = {}
        expressions = set(term)
        for expression in term:
            if (column := get_factor_column(expression, table)) is None:
                continue
            if len(column.levels) < 2:
                raise Collinear(
                    f"{quote_value(format_expression(expression))} is {quote_value(column.levels[0])} in every row "
                    "used, so it is collinear with the intercept. Remove it from the formula."
                )
            remainder = expressions - {expression}
            codings[expression] = FactorCoding(
                format_expression(expression),
                column.levels,
                int(any(remainder <= earlier_term for earlier_term in earlier_terms)),
            )
        block = TermBlock(term, codings, column_count, math.prod(coding.column_count for coding in codings.values()))
        column_count += block.column_count
        if column_count > get_job_context().limits.columns:
            term_columns = min(block.column_count, 10**15)
            remedy = (
                f"{quote_value(format_term(term))} alone has {term_columns:,} coefficients; an identifier belongs in "
                "absorb or cluster."
            )
            check_limit("columns", min(column_count, 10**15), "coefficients", remedy)
        blocks.append(block)
        earlier_terms.append(expressions)
    return Design(tuple(blocks), column_count)
