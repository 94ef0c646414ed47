"""Several calls without a body, in one HTTP request."""

from __future__ import annotations

import email
import re
from collections.abc import Callable
from urllib.parse import unquote

from werkzeug import Request, Response

from .discovery import Violation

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
