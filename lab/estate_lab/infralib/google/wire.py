"""Reads an HTTP request as a call of one of Google's methods."""

from __future__ import annotations

import email
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from werkzeug import Request, Response

from . import discovery
from .discovery import Call, Violation


def _content(request: Request, is_upload: bool) -> tuple[Any, bytes]:
    """The JSON body, if any, and the media."""
    data, kind = request.get_data(), request.args.get("uploadType")
    if not is_upload:
        return json.loads(data) if data else None, b""
    if kind == "media":
        return None, data
    if kind != "multipart":
        raise Violation(f"The lab has no uploadType {kind}.")
    _, body, media, _ = (b"\r\n" + data).split(b"\r\n--" + request.mimetype_params["boundary"].encode())
    return json.loads(body.partition(b"\r\n\r\n")[2]), media.partition(b"\r\n\r\n")[2]


def read(request: Request, is_served: Callable[[str], object]) -> Call:
    path = urlsplit(request.environ["RAW_URI"]).path
    if route := discovery.route(request.method, path, is_served):
        try:
            return route.check(path, request.args, *_content(request, path.startswith("/upload/")))
        except (ValueError, KeyError):
            raise Violation(f"{request.method} {path} has a body that cannot be read.") from None
    bucket, _, name = request.path[1:].partition("/")
    if request.method == "GET" and name and "-" in bucket:  # Go's client downloads through the XML API
        return Call("storage.objects.get", {"bucket": bucket, "object": name, "alt": "media"})
    raise Violation(f"No API has {request.method} {path}.")


# Several calls without a body, in one HTTP request.

_BOUNDARY = "batch_lab"


def answer(request: Request, respond: Callable[[Request], Response]) -> Response:
    head = f"Content-Type: {request.content_type}\r\n\r\n".encode()
    if not 0 < len(parts := list(email.message_from_bytes(head + request.get_data()).walk())[1:]) <= 100:
        raise Violation("A batch has 1 to 100 calls.")
    answers = []
    for part in parts:
        verb, uri, _ = str(part.get_payload()).split(maxsplit=2)
        path, _, query = uri.partition("?")
        inner = {"REQUEST_METHOD": verb, "RAW_URI": uri, "PATH_INFO": unquote(path), "QUERY_STRING": query}
        response = respond(Request(request.environ | inner | {"CONTENT_LENGTH": "0"}))
        name = re.sub(r"\s+", " ", part["Content-ID"]).strip()[1:]
        answers.append(
            f"--{_BOUNDARY}\r\nContent-Type: application/http\r\nContent-ID: <response-{name}\r\n\r\n"
            f"HTTP/1.1 {response.status}\r\nContent-Type: application/json\r\n\r\n"
            f"{response.get_data(True)}\r\n"
        )
    return Response(
        f"{''.join(answers)}--{_BOUNDARY}--", content_type=f"multipart/mixed; boundary={_BOUNDARY}"
    )
