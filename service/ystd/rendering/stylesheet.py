"""The HTML report's stylesheet, and the hash source with which the Content Security Policy allows only that style."""

import base64
import hashlib
from pathlib import Path

STYLESHEET = (Path(__file__).parent / "templates" / "report.css").read_text(encoding="utf-8")
STYLESHEET_CSP_SOURCE = f"'sha256-{base64.b64encode(hashlib.sha256(STYLESHEET.encode()).digest()).decode()}'"
