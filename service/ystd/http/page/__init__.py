"""The web page served at `/`."""

from pathlib import Path

from fastapi import FastAPI
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from ystd.rendering.stylesheet import STYLESHEET_CSP_SOURCE

PAGE_STATIC_PATH = "/page"
_PAGE_DIRECTORY = Path(__file__).parent
# The report's iframe inherits this policy, which must therefore allow the report's stylesheet.
_CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {STYLESHEET_CSP_SOURCE}; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def add_page_routes(app: FastAPI) -> None:
    """Add the route for `/` to `app`, and mount the page's static files."""
    content = (_PAGE_DIRECTORY / "index.html").read_bytes()

    async def get_page() -> HTMLResponse:
        return HTMLResponse(
            content, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Referrer-Policy": "no-referrer"}
        )

    app.add_api_route("/", get_page, methods=["GET", "HEAD"], include_in_schema=False)
    app.mount(PAGE_STATIC_PATH, StaticFiles(directory=_PAGE_DIRECTORY / "static"))
