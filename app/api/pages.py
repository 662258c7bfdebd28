"""The page at `/` and the API's docs. Both are served from this process alone."""

import mimetypes
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

_STATIC = Path(__file__).parent / "static"
_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


async def page() -> Response:
    return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})


async def docs() -> Response:
    # Relative addresses keep working behind a proxy that adds a prefix.
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="mhrisk API",
        swagger_js_url="static/swagger/swagger-ui-bundle.js",
        swagger_css_url="static/swagger/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )


def add_pages(app: FastAPI) -> None:
    # A Windows registry may call scripts plain text, and browsers then refuse to run them.
    mimetypes.add_type("text/javascript", ".js")
    app.add_api_route("/", page, include_in_schema=False)
    app.add_api_route("/docs", docs, include_in_schema=False)
    app.mount("/static/swagger", StaticFiles(directory=str(files("fastapi_offline") / "static")))
    app.mount("/static", StaticFiles(directory=_STATIC))
