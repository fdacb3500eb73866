"""Choose the reference level of each factor."""

import re
from collections.abc import Mapping

from ystd.columns.names import resolve_name
from ystd.columns.types import CategoricalColumn, Column, NumericColumn, format_label
from ystd.errors import InvalidRequest, format_value_list, quote_value
from ystd.schemas.base import Value

_CONTROL_NAMES = ("control", "placebo")
_CONTROL_PHRASE = re.compile(r".*\b(?:controls?|placebo)\b.*|usual care(?: (?:group|arm|only|alone))?")


def set_references(columns: dict[str, Column], references: Mapping[str, Value]) -> None:
    """Reorder the levels of each factor in `columns`, in place, so that its reference is first."""
    indexes = {name: _find_default_reference(column) for name, column in columns.items()}
    for requested_name, value in references.items():
        name = resolve_name(requested_name, list(columns))
        column = columns[name] if name else None
        if name is None or not isinstance(column, CategoricalColumn):
            cause = "is numeric; wrap it in factor() to give it levels" if name else "is not among the predictors"
            raise InvalidRequest(f"reference names {quote_value(requested_name)}, which {cause}.")
        if (level := column.find_level(value)) is None:
            raise InvalidRequest(
                f"The reference {quote_value(format_label(value))} is not a level of {quote_value(name)} in the rows "
                f"used. Choose one of {format_value_list(column.levels)}."
            )
        indexes[name] = level
    for name, column in columns.items():
        if isinstance(column, CategoricalColumn) and (reference_index := indexes[name]):
            columns[name] = column.select_levels(
                [reference_index, *(i for i in range(len(column.levels)) if i != reference_index)]
            )


def _find_default_reference(column: Column) -> int:
    """Return the index of the level named control or placebo, else of the only `_CONTROL_PHRASE` match, else 0.

    The result is always 0 if `column` holds numbers or has an explicit level order.
    """
    if isinstance(column, NumericColumn) or column.has_explicit_order or column.is_number:
        return 0
    matches = []
    for index, level in enumerate(column.levels):
        if (text := level.casefold()) in _CONTROL_NAMES:
            return index
        if any(word in text for word in (*_CONTROL_NAMES, "usual")) and _CONTROL_PHRASE.fullmatch(_split_words(level)):
            matches.append(index)
    return matches[0] if len(matches) == 1 else 0


def _split_words(level: str) -> str:
    """Return the lowercase words of `level`, joined by spaces: "ControlGroup_2" gives "control group"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", level).casefold()))
