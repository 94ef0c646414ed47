"""Google Cloud on loopback: one project's Cloud Storage, Secret Manager and GKE clusters."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from . import wire
from .discovery import Call, Failure, Violation
from .projects import Container, SecretManager
from .storage import Blob, Storage
from .tokens import Tokens

PROJECT, LOCATION, ZONE = "estate-lab", "europe-north1", "europe-north1-a"


def _json(status: int, content: object) -> Response:
    return Response(json.dumps(content), status, content_type="application/json")


def _error(failure: Failure) -> Response:
    """Cloud Storage has the older of Google's two forms."""
    reason = (
        {"status": failure.reason} if failure.reason.isupper() else {"errors": [{"reason": failure.reason}]}
    )
    return _json(failure.status, {"error": {"code": failure.status, "message": str(failure), **reason}})


class _Quiet(WSGIRequestHandler):
    def log(self, *args: Any) -> None:
        pass


class Google:
    """``settings`` are the pillar keys that reach it, and ``environ`` the variables that a minion needs."""

    account, region, zone = PROJECT, LOCATION, ZONE

    def __init__(self, folder: Path) -> None:
        self.key_file, self.tokens, self._guard = (
            folder / "google-key.json",
            Tokens(PROJECT),
            threading.Lock(),
        )
        self.reset()

    def __enter__(self) -> Google:
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        key = self.tokens.key_file(f"{self.url}/token")
        self.key_file.parent.mkdir(parents=True, exist_ok=True)
        self.key_file.touch(0o600)
        self.key_file.write_text(key)
        self.settings = {
            "project_id": PROJECT,
            "location": LOCATION,
            "zone": ZONE,
            "google_application_credentials_json": key,
            "endpoint_url": self.url,
        }
        self.environ = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            # Go's client has no such switch, but would come here, and be noted as a violation.
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
        }
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def reset(self) -> None:
        with self._guard:
            self.storage, self.secretmanager, self.container = Storage(PROJECT), SecretManager(), Container()
            self.calls: list[str] = []  # such as "storage.objects.get /storage/v1/b/name/o/key"
            self.writes: list[str] = []  # the calls that ask for a change
            self.violations: list[str] = []  # requests that break the discovery documents
            self._faults: list[tuple[str, Failure, bool]] = []

    def fail(self, call: str, status: int, code: str, times: int = 1, lands: bool = False) -> None:
        """Fail the next calls that hold the text ``call``. With ``lands`` they take effect all the same."""
        self._faults += [(call, Failure(status, code, "The lab says no."), lands)] * times

    def fill(self, bucket: str, keys: list[str]) -> None:
        """Store many empty objects quickly."""
        self.storage.buckets[bucket].objects.update({key: Blob(b"") for key in keys})

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()
        with self._guard:
            try:
                response = self._answer(request)
            except Failure as failure:
                self.violations += [str(failure)] * isinstance(failure, Violation)
                response = _error(failure)
        return response(environ, start_response)

    def _answer(self, request: Request) -> Response:
        if (request.method, request.path) == ("POST", "/token"):
            return _json(*self.tokens.grant(request.form))
        call = wire.read(request)
        if not self.tokens.accepts(request.headers.get("Authorization", "")):
            raise Failure(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        named = re.match(r"/v\d/projects/([^/]+)", request.path)
        if (named[1] if named else call.parameters.get("project", PROJECT)) != PROJECT:
            raise Failure(403, "PERMISSION_DENIED", "Permission denied on the project.")
        upload = f"/{call.parameters.get('name') or call.body.get('name')}" * (
            "uploadType" in call.parameters
        )
        self.calls.append(text := f"{call.method} {request.path}{upload}")
        self.writes += [text] * (request.method != "GET")
        if fault := next((fault for fault in self._faults if fault[0] in text), None):
            self._faults.remove(fault)
            if fault[2]:
                self._perform(call)
            raise fault[1]
        return self._perform(call)

    def _perform(self, call: Call) -> Response:
        service, _, method = call.method.partition(".")
        if not (handler := getattr(getattr(self, service), method.replace(".", "_").lower(), None)):
            raise Violation(f"The lab has no {call.method}.")
        answer = handler(call)
        return answer if isinstance(answer, Response) else _json(200, answer)
