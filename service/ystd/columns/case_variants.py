"""Detect levels that differ only in letter case or in leading zeros."""

import re
from dataclasses import replace

import numpy as np

from ystd.columns.types import CategoricalColumn
from ystd.errors import InvalidData, quote_value
from ystd.stats.arrays import Ints

# In levels with fewer letters, such as the genotypes AA and Aa, letter case may be meaningful.
MIN_WORD_LETTERS = 3
_ABBREVIATION_PAIRS = ({"m", "f"}, {"y", "n"}, {"t", "f"})
# A case variant of a short level is a typo if its frequency is at most this fraction of the most frequent variant's.
_MAX_TYPO_RATIO = 0.25
# Zeros before a label's first number, unless they are decimals; and the ".0" that a float export appends.
_PADDING = re.compile(r"^([^\d\n]*+)(?<![.,])0+(?=\d)", re.MULTILINE)
_FLOAT_SUFFIX = re.compile(r"^(\d++)\.0$", re.MULTILINE)


def find_case_variants(column: CategoricalColumn) -> list[list[int]]:
    """Return the level indexes of each set of levels that differ only in letter case."""
    if column.is_number:
        return []
    casefolded = list(map(str.casefold, column.levels))
    if len(set(casefolded)) == len(casefolded):
        return []
    indexes_by_key: dict[str, list[int]] = {}
    for index, level in enumerate(casefolded):
        indexes_by_key.setdefault(level, []).append(index)
    return [indexes for indexes in indexes_by_key.values() if len(indexes) > 1]


def merge_case_variants(column: CategoricalColumn) -> tuple[CategoricalColumn, list[list[str]]]:
    """Merge levels such as east, East and EAST into one.

    Return the new column and the labels of each merged set, starting with the most frequent, which is retained.
    """
    if not (variant_sets := find_case_variants(column)):
        return column, []
    levels = column.levels
    merged_sets = []
    row_counts = np.bincount(column.codes + 1, minlength=len(levels) + 1)[1:]
    has_yes = "yes" in map(str.casefold, levels)
    code_map = np.append(np.arange(len(levels)), -1)
    order = np.arange(len(levels))
    merges_short_levels = _are_case_typos(levels, variant_sets, row_counts)
    for indexes in variant_sets:
        first_level = levels[indexes[0]]
        is_word = sum(map(str.isalpha, first_level)) >= MIN_WORD_LETTERS or (has_yes and first_level.casefold() == "no")
        if (is_word or merges_short_levels) and all(_has_conventional_case(levels[i]) for i in indexes):
            ranked = sorted(indexes, key=lambda i: (-row_counts[i], not levels[i].istitle()))
            code_map[indexes] = ranked[0]
            order[indexes] = -1
            order[indexes[0]] = ranked[0]
            if len(used_levels := [levels[i] for i in ranked if row_counts[i]]) > 1:
                merged_sets.append(used_levels)
    return replace(column, codes=code_map[column.codes]).select_levels(order[order >= 0]), merged_sets


def _are_case_typos(levels: tuple[str, ...], variant_sets: list[list[int]], row_counts: Ints) -> bool:
    """Return whether letter case has no meaning in short levels, as in M, m and F, unlike in AA, Aa and aa."""
    names = set(map(str.casefold, levels))
    short_sets = [indexes for indexes in variant_sets if sum(map(str.isalpha, levels[indexes[0]])) < MIN_WORD_LETTERS]
    variants = (levels[index] for indexes in short_sets for index in indexes)
    if len(names) < 2 or not all(level.isupper() or level.islower() for level in variants):
        return False
    if any(pair <= names and len(names) <= len(pair) + 1 for pair in _ABBREVIATION_PAIRS):
        return True
    return all(row_counts[indexes].min() <= _MAX_TYPO_RATIO * row_counts[indexes].max() for indexes in short_sets)


def check_leading_zeros(name: str, column: CategoricalColumn) -> None:
    """Raise `InvalidData` if two levels that occur, such as 030 and 30, differ only in leading zeros."""
    if len(set(map(len, column.levels))) < 2 or not _PADDING.search("\n".join(column.levels)):
        return
    levels = column.drop_unused_levels().levels
    text = "\n".join(level.replace("\n", " ") for level in levels)
    unpadded_levels = _FLOAT_SUFFIX.sub(r"\1", _PADDING.sub(r"\1", text)).split("\n")
    first_levels: dict[str, str] = {}
    for level, unpadded in zip(levels, unpadded_levels, strict=False):
        first_level = first_levels.setdefault(unpadded, level)
        if first_level != level and (_PADDING.match(first_level) or _PADDING.match(level)):
            raise InvalidData(
                f"Column {quote_value(name)} has the codes {quote_value(first_level)} and {quote_value(level)}, which "
                "differ only in leading zeros. Write them identically if they are one group, or add a letter to one "
                "if they are two."
            )


def _has_conventional_case(level: str) -> bool:
    """Return whether each word is lowercase, uppercase or capitalized, unlike AaBb, whose case is meaningful."""
    words = re.split(r"[\s/_-]", level)
    return all(word in (word.lower(), word.upper(), word.capitalize(), word.title()) for word in words)
