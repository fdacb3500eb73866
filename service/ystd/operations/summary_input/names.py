"""Inference of factor levels, powers and interactions from the term names of a coefficient table."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ystd.errors import quote_value
from ystd.limits import check_deadline
from ystd.operations.summary_input.coefficient_rows import CoefficientRow
from ystd.operations.summary_input.squares import infer_square_scale, is_power

_LEVEL = re.compile(r"([^\[\]:]+)\[.*\]")
_UNIT = re.compile(r" *(?:\([^()]*\)|, .*)$")

# Formula notation: I(age^2), a:b, c.age#c.age.
_NOTATION = re.compile(r"[:*^#×²³]| x |pow(?:er)?\(")
# Multiplication operators outside square brackets. `**` is a power, not a product.
_PRODUCT_OPERATOR = re.compile(r"(?:[:#×]|(?<!\*)\*(?!\*)| x |(?=/ *[\d.]))(?![^\[\]]*+\])")
_POWER = re.compile(r"(?:(?:\^|\*\*) *(\d{1,3})(?:\.0*)?|([²³]))$")
_POWER_CALL = re.compile(r"\b(?:np\.)?pow(?:er)?\(([^(),]++), *(\d+)\)")
_NUMBER = re.compile(r"(/?) *(\d++\.?\d*+|\.\d++)")

# Names written in words, matched without case or punctuation: agesq, Age squared/100, square of age, treatXage, age2.
_PUNCTUATION = re.compile(r"[\s_.,()`-]")
_POWER_WORD = re.compile(r"(.+?)(?:(sq(?:uared?|rd?|d)?|quadratic)|cu(?:b(?:ed?|ic)?)?)|(sq(?:uared?(?:of)?)?)(.+)")
_PRODUCT_WORD = re.compile(r"x|by")
_DIVISOR = re.compile(r"/(10{1,9})$")
_POWER_SUFFIX = re.compile(r"(.*\D)([23])")
MAX_WORD_FORM_LENGTH = 200

# Matches any of the derived-term forms above, except a numeric suffix such as age2.
_DERIVED_MARKER = re.compile(r"[:*^#×²³]|pow|sq|quad|cu|by|x(?<=[^\0]x)[^\0]")
_SQUARE_SUFFIX_STEM = re.compile(r"\0([^\0]*[^\d\0])2(?=\0)")


class TermProduct(NamedTuple):
    """A derived term: `constant` times a product of powers of other terms."""

    powers: Counter[int]
    """The exponent of each base term, by term index."""
    constant: float = 1.0


class TermStructure(NamedTuple):
    """The relationships between a table's terms. A term index counts predictors only, not intercepts or thresholds."""

    derived: dict[int, TermProduct]
    """The powers and interactions, by term index."""
    factors: dict[str, list[int]]
    """The term indexes of the levels of each factor that has more than one level in the table."""
    ambiguous: dict[int, str]
    """The error message for each term that may depend on another term in an unknown way, by term index."""

    @property
    def conditional_terms(self) -> list[int]:
        """The sorted indexes of the terms that are part of a power or an interaction."""
        return sorted({base for product in self.derived.values() for base in product.powers})


def infer_term_structure(rows: Sequence[CoefficientRow]) -> TermStructure:
    """Infer the factors and derived terms among the predictor `rows` from their names, `factor` and `product_of`."""
    names = [row.term for row in rows]
    # Fast path: most tables have no factors or derived terms, which one search of the joined names detects.
    joined_names = "\0".join(names).lower()
    structure = TermStructure({}, {}, {})
    annotated_rows = [row for row in rows if row.raw.factor or row.raw.product_of]
    if _may_have_derived_terms(joined_names) or (annotated_rows and any(row.raw.product_of for row in annotated_rows)):
        _add_derived_terms(rows, names, structure)
    if annotated_rows or "[" in joined_names:
        _add_factors(rows, names, structure)
    return structure


def _may_have_derived_terms(joined_names: str) -> bool:
    """Return whether any of the lower-case, NUL-separated `joined_names` could denote a derived term."""
    if _DERIVED_MARKER.search(joined_names):
        return True
    compact_names = _compact_name(joined_names)
    stems = _SQUARE_SUFFIX_STEM.findall(f"\0{compact_names}\0")
    # The base term's name may also include a unit or a level.
    return bool(stems) and (
        not set(stems).isdisjoint(compact_names.split("\0"))
        or "(" in joined_names
        or "," in joined_names
        or "[" in joined_names
    )


def _add_derived_terms(rows: Sequence[CoefficientRow], names: list[str], structure: TermStructure) -> None:
    """Populate `structure.derived` and `structure.ambiguous`. An explicit `product_of` overrides a row's name."""
    name_lookup = _build_name_lookup(names)
    compact_lookup = {_compact_name(key): term_index for key, term_index in name_lookup.items()}
    for term_index, row in enumerate(rows):
        check_deadline()
        if row.raw.product_of is None:
            _parse_term_name(term_index, rows, name_lookup, compact_lookup, structure)
        elif row.raw.product_of:
            _add_scaled_product(term_index, rows, _parse_product_of(term_index, row, name_lookup), structure)
    _flatten_products(structure.derived)


def _add_factors(rows: Sequence[CoefficientRow], names: list[str], structure: TermStructure) -> None:
    """Populate `structure.factors` from each row's `factor`, or from a name of the form `factor[level]`."""
    levels: dict[str, list[int]] = {}
    for term_index, (row, name) in enumerate(zip(rows, names, strict=True)):
        match = _LEVEL.fullmatch(name.strip()) if "]:" not in name else None
        if term_index not in structure.derived and (factor := row.raw.factor or (match and match[1])):
            levels.setdefault(factor, []).append(term_index)
    structure.factors.update((factor, members) for factor, members in levels.items() if len(members) > 1)


def _normalize_name(name: str) -> str:
    """Collapse whitespace, and strip backticks and Stata's `c.` prefix."""
    return " ".join(name.split()).strip("`").removeprefix("c.")


def _compact_name(name: str) -> str:
    """Return `name` case-folded, without whitespace or punctuation."""
    return _PUNCTUATION.sub("", name).casefold()


def _build_name_lookup(names: Sequence[str]) -> dict[str, int]:
    """Map every name by which a derived term may refer to a listed term to that term's index."""
    lookup = {_normalize_name(name): term_index for term_index, name in enumerate(names)}
    # A unit or a factor level may be omitted if the stem is unique: Age (years), sex[male].
    base_names = [key for key in lookup if ":" not in key and not _POWER_WORD.fullmatch(_compact_name(key))]
    stems = {key: key.partition("[")[0] if "[" in key else _UNIT.sub("", key) for key in base_names}
    stem_counts = Counter(stems.values())
    lookup = {stem: lookup[key] for key, stem in stems.items() if stem and stem_counts[stem] == 1} | lookup
    return {key.casefold(): term_index for key, term_index in lookup.items()} | lookup


def _parse_term_name(
    term_index: int,
    rows: Sequence[CoefficientRow],
    name_lookup: dict[str, int],
    compact_lookup: dict[str, int],
    structure: TermStructure,
) -> None:
    """Record the term in `structure` if its name denotes, or may denote, a power or a product of other terms."""
    row = rows[term_index]
    name = " ".join(row.term.split())
    if _NOTATION.search(name):
        if (product := _parse_formula_notation(name, name_lookup)) and term_index not in product.powers:
            structure.derived[term_index] = product
            return
        if re.search(r"\^|\*\*|[²³]", name) and any(
            name_lookup.get(word.casefold(), term_index) != term_index for word in re.findall(r"[\w.]+", name)
        ):
            structure.ambiguous[term_index] = (
                "This is a power of another term, in a form that is not understood, and it cannot be taken as "
                "independent. Write it as I(a^2), I(a^2/100) or a:b of terms in the list, or send covariance."
            )
            return
    if row.raw.factor or len(name) > MAX_WORD_FORM_LENGTH:
        return
    compact_name = _compact_name(name)
    if (product := _parse_word_form(compact_name, compact_lookup)) and term_index not in product.powers:
        _add_scaled_product(term_index, rows, product, structure)
    elif (suffix_match := _POWER_SUFFIX.fullmatch(compact_name)) and (
        base := compact_lookup.get(suffix_match[1], term_index)
    ) != term_index:
        power = int(suffix_match[2])
        if power == 3 and f"{suffix_match[1]}2" not in compact_lookup:
            return
        if (moments_match := is_power(row, rows[base], power)) is None:
            stem = rows[base].term
            structure.ambiguous[term_index] = (
                f"This may be the {'square' if power == 2 else 'cube'} of {quote_value(stem)}, or another predictor. "
                f"If it is, set product_of to that name {'twice' if power == 2 else 'three times'}; if not, to []. "
                "The means of both terms may also settle it."
            )
        elif moments_match:
            _add_scaled_product(term_index, rows, TermProduct(Counter({base: power})), structure)


def _add_scaled_product(
    term_index: int, rows: Sequence[CoefficientRow], product: TermProduct, structure: TermStructure
) -> None:
    """Add `product` to `structure.derived`, inferring the scale of a square from its moments.

    A square's name may omit that it was divided by 100, or centred first. If its moments do not match those of its base
    term at any scale, it is also recorded as ambiguous.
    """
    (base, power), *other_powers = product.powers.items()
    if power == 2 and not other_powers and product.constant == 1:
        if (scale := infer_square_scale(rows[term_index], rows[base])) is None:
            structure.ambiguous[term_index] = (
                f"This is taken as the square of {quote_value(rows[base].term)}, but its mean or SD does not match "
                "that term's. Give the base's mean on the scale that the model used (0 if it was centred), and name "
                "a rescaled square as I(a^2/100). If it is not a square, set product_of to []."
            )
        product = TermProduct(product.powers, scale or 1)
    structure.derived[term_index] = product


def _parse_product_of(term_index: int, row: CoefficientRow, name_lookup: dict[str, int]) -> TermProduct:
    """Return the product that the row's `product_of` declares.

    Raise `InvalidRequest` if it has fewer than 2 names, or a name that is not another predictor's.
    """
    names = row.raw.product_of or []
    powers = Counter[int]()
    for name in names:
        if (
            base := name_lookup.get(
                _normalize_name(name), name_lookup.get(_normalize_name(name).casefold(), term_index)
            )
        ) == term_index:
            detail = (
                f"product_of names {quote_value(name)}, which is not another predictor in the list. Use their names."
            )
            raise row.build_error("product_of", detail)
        powers[base] += 1
    if len(names) < 2:
        raise row.build_error("product_of", "A product has two terms or more. For a square, give the name twice.")
    return TermProduct(powers)


def _parse_formula_notation(name: str, name_lookup: dict[str, int]) -> TermProduct | None:
    """Parse `name` as a product of numbers and terms in `name_lookup`. Return None if it is not one."""
    powers = Counter[int]()
    constant = 1.0
    expression = re.sub(r"\bI\(((?:[^()]|\([^()]*+\))*+)\)", r"\1", _POWER_CALL.sub(r"\1^\2", name))
    for operand in (operand.strip() for operand in _PRODUCT_OPERATOR.split(expression)):
        match = _POWER.search(operand)
        key = _normalize_name(operand[: match.start()] if match else operand)
        power = int(match[1] or "  ²³".index(match[2])) if match else 1
        if (base := name_lookup.get(key, name_lookup.get(key.casefold()))) is not None and power:
            powers[base] += power
        elif (number := _NUMBER.fullmatch(operand)) and 0 < float(number[2]) < 1e20:
            constant *= float(number[2]) ** (-1 if number[1] else 1)
        else:
            return None
    return TermProduct(powers, constant) if powers.total() > 1 else None


def _parse_word_form(text: str, compact_lookup: dict[str, int]) -> TermProduct | None:
    """Parse a compact name such as `agesq` or `treatxage` as a product of terms. Return None if it is not one."""
    divisor = _DIVISOR.search(text)
    text = text[: divisor.start()] if divisor else text
    powers = Counter[int]()
    start = 0
    for operator_match in _PRODUCT_WORD.finditer(text):
        if start and _parse_operand(text[start:], compact_lookup):
            break
        if operand := _parse_operand(text[start : operator_match.start()], compact_lookup):
            powers = powers + operand
            start = operator_match.end()
    last_operand = _parse_operand(text[start:], compact_lookup) if start else None
    if not (powers := powers + last_operand if last_operand else _parse_power_word(text, compact_lookup)):
        return None
    return TermProduct(powers, 1 / int(divisor[1]) if divisor else 1)


def _parse_operand(text: str, compact_lookup: dict[str, int]) -> Counter[int]:
    """Return the exponents by term index if `text` names a term or a power of one, else an empty counter."""
    return (
        Counter([compact_lookup[text]]) if text and text in compact_lookup else _parse_power_word(text, compact_lookup)
    )


def _parse_power_word(text: str, compact_lookup: dict[str, int]) -> Counter[int]:
    """Return the exponent by term index if `text` names a square or a cube in words, else an empty counter."""
    match = _POWER_WORD.fullmatch(text)
    if match is None or (base := compact_lookup.get(match[1] or match[4])) is None:
        return Counter()
    return Counter({base: 2 if match[2] or match[3] else 3})


def _flatten_products(derived: dict[int, TermProduct]) -> None:
    """Expand one level of nested products in place, so that treat × agesq becomes treat × age²."""
    flat_products = {
        term_index: product for term_index, product in derived.items() if derived.keys().isdisjoint(product.powers)
    }
    for term_index in derived.keys() - flat_products.keys():
        operands = [
            flat_products.get(base, TermProduct(Counter([base]))) for base in derived[term_index].powers.elements()
        ]
        constant = derived[term_index].constant * math.prod(operand.constant for operand in operands)
        derived[term_index] = TermProduct(sum((operand.powers for operand in operands), Counter[int]()), constant)
