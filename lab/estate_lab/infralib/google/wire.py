"""Reads HTTP requests as calls of Google's API methods, one at a time or in a batch."""

from __future__ import annotations

import email
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from werkzeug import Request, Response

from .discovery import Call, ViolationError, find_route

_BATCH_BOUNDARY = "batch_lab"


def _parse_body(request: Request, is_upload: bool) -> tuple[Any, bytes]:
    """Return a request's JSON body or None, and the content that it uploads."""
    data = request.get_data()
    upload_type = request.args.get("uploadType")
    if not is_upload:
        return json.loads(data) if data else None, b""
    if upload_type == "media":
        return None, data
    if upload_type != "multipart":
        raise ViolationError(f"The lab has no uploadType {upload_type}.")
    separator = b"\r\n--" + request.mimetype_params["boundary"].encode()
    _, json_part, media_part, _ = (b"\r\n" + data).split(separator)
    return json.loads(json_part.partition(b"\r\n\r\n")[2]), media_part.partition(b"\r\n\r\n")[2]


def parse_call(request: Request, is_implemented: Callable[[str], object]) -> Call:
    """Return the call that a request makes, or raise ViolationError if no API allows it."""
    path = urlsplit(request.environ["RAW_URI"]).path
    route = find_route(request.method, path, is_implemented)
    if route:
        try:
            body, media = _parse_body(request, path.startswith("/upload/"))
            return route.validate(path, request.args, body, media)
        except (ValueError, KeyError) as error:
            raise ViolationError(f"{request.method} {path} has a body that cannot be read.") from error
    bucket, _, name = request.path[1:].partition("/")
    if request.method == "GET" and name and "-" in bucket:  # Go's client downloads through the XML API
        return Call("storage.objects.get", {"bucket": bucket, "object": name, "alt": "media"})
    raise ViolationError(f"No API has {request.method} {path}.")


def respond_to_batch(request: Request, respond: Callable[[Request], Response]) -> Response:
    """Pass each part of a multipart batch to ``respond``, and join the responses. No part has a body."""
    header = f"Content-Type: {request.content_type}\r\n\r\n".encode()
    parts = list(email.message_from_bytes(header + request.get_data()).walk())[1:]
    if not 0 < len(parts) <= 100:
        raise ViolationError("A batch has 1 to 100 calls.")
    response_parts = []
    for part in parts:
        verb, uri, _ = str(part.get_payload()).split(maxsplit=2)
        path, _, query = uri.partition("?")
        part_environ = {
            "REQUEST_METHOD": verb,
            "RAW_URI": uri,
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "CONTENT_LENGTH": "0",
        }
        response = respond(Request(request.environ | part_environ))
        content_id = re.sub(r"\s+", " ", part["Content-ID"]).strip()[1:]  # without its opening <
        response_parts.append(
            f"--{_BATCH_BOUNDARY}\r\nContent-Type: application/http\r\n"
            f"Content-ID: <response-{content_id}\r\n\r\n"
            f"HTTP/1.1 {response.status}\r\nContent-Type: application/json\r\n\r\n"
            f"{response.get_data(True)}\r\n"
        )
    return Response(
        f"{''.join(response_parts)}--{_BATCH_BOUNDARY}--",
        content_type=f"multipart/mixed; boundary={_BATCH_BOUNDARY}",
    )
