"""Serves the inspector's static files. They hold no user data, so they need no key."""

from pathlib import Path
from typing import Any

from aws_lambda_powertools.event_handler import Response

from threadkeep.core.errors import NotFound
from threadkeep.http.route import HttpCall

_FOLDER = Path(__file__).parents[1] / "ui"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def static(call: HttpCall) -> Response[Any]:
    """Serve one file. Its name is looked up in the folder's listing, so no path can escape it."""
    name = call.path.get("file", "index.html")
    file = next((file for file in _FOLDER.iterdir() if file.name == name), None)
    if file is None or file.suffix not in _TYPES:
        raise NotFound("the inspector has no such file")
    headers = {
        "content-security-policy": _POLICY,
        "cross-origin-opener-policy": "same-origin",
        "referrer-policy": "no-referrer",
        "cache-control": "no-cache",
    }
    kind = f"{_TYPES[file.suffix]}; charset=utf-8"
    return Response(200, kind, file.read_text(encoding="utf-8"), headers)


def without_slash(call: HttpCall) -> Response[Any]:
    """Redirect `/ui/` to `/ui`.

    The page's URLs are relative to `/ui`, so that they also work under a base path.
    """
    return Response(308, headers={"location": "../ui"})
