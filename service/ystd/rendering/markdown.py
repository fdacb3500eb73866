"""Rendering of a report, without its charts, as GitHub Flavored Markdown."""

import re

from ystd.rendering.document import Heading, Headline, Paragraph, ReportBlock, ReportTable, WarningList
from ystd.rendering.reports import build_report
from ystd.rendering.text import escape_unprintable
from ystd.schemas.base import Result

# Matches a character only where it can act as markup, so that `y_std` and `y ~ a * b` stay readable in the source.
# Blocks never begin with user text, so markup that applies only at the start of a line is not escaped.
_MARKUP = re.compile(
    r"""[\\`|\[\]$^@]
      | (?<![ ])[*~] | [*~<&](?![ ])
      | (?<![^\W_])_ | _(?![^\W_])
      | :(?=//) | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)


def render(result: Result) -> str:
    """Return the report as GitHub-flavoured Markdown, without its charts."""
    return "\n\n".join(filter(None, map(_render_block, build_report(result)))) + "\n"


def _escape_markup(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_unprintable(text))


def _render_block(block: ReportBlock) -> str | None:
    """Return `block` as Markdown, or None for a chart."""
    match block:
        case Heading():
            return f"{'#' * block.level} {_escape_markup(block.text)}"
        case Headline():
            return f"> {_escape_markup(block.summary)}.\n>\n> {_escape_markup(block.interpretation)}"
        case Paragraph():
            return _escape_markup(block.text)
        case WarningList():
            return "\n".join(f"- {_escape_markup(message)}" for message in block.messages)
        case ReportTable():
            headings = [_escape_markup(column.heading) for column in block.columns]
            delimiter_row = ["---:" if column.is_numeric else ":---" for column in block.columns]
            lines = [headings, delimiter_row, *(list(map(_escape_markup, row)) for row in block.rows)]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return None
