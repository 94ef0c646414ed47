"""Google Cloud on loopback: one project, whose Cloud Run jobs run the stand-in for Infralib's image."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from estate_lab.infralib.base_image import Image

from . import wire
from .common import Operations, last
from .deploy import Deploy
from .discovery import Call, Failure, Violation
from .iam import Iam, ResourceManager
from .logs import Logging
from .run import Run
from .secret_manager import Container, SecretManager
from .small_apis import Scheduler, ServiceDisabled, ServiceUsage
from .storage import Blob, Files, Storage
from .tokens import Tokens

PROJECT, LOCATION, ZONE = "estate-lab", "europe-north1", "europe-north1-a"
_READING_POSTS = (".getIamPolicy", ".entries.list")


def _json(status: int, content: object) -> Response:
    return Response(json.dumps(content), status, content_type="application/json")


def _error(failure: Failure) -> Response:
    """Cloud Storage has the older of Google's two forms."""
    reason: dict[str, Any] = (
        {"status": failure.reason} if failure.reason.isupper() else {"errors": [{"reason": failure.reason}]}
    )
    if isinstance(failure, ServiceDisabled):
        reason["details"] = [
            {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "SERVICE_DISABLED"}
        ]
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
        self._folder = folder
        self._begin()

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
        self._end_jobs()
        self._server.shutdown()
        self._server.server_close()

    def _end_jobs(self) -> None:
        self.hold_applies(False)
        for thread in self.run.threads:
            thread.join(60)

    def reset(self) -> None:
        self._end_jobs()
        self._begin()

    def _begin(self) -> None:
        with self._guard:
            self._image, self.operations = Image(self._folder / "image"), Operations()
            self.storage, self.secretmanager, self.container = Storage(PROJECT), SecretManager(), Container()
            self.serviceusage, self.logging = ServiceUsage(self.operations), Logging(PROJECT)
            self.iam, self.cloudscheduler = Iam(PROJECT, self.tokens.email), Scheduler(PROJECT, LOCATION)
            self.cloudresourcemanager = ResourceManager(self.iam)
            self.run = Run(self.operations, self.iam, self.secretmanager, self.logging, self._container)
            self.clouddeploy = Deploy(self.operations, self.iam, self.storage, self.run)
            self._first_grants = self.iam.policy.grants()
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

    @property
    def commands(self) -> list[str]:
        """Each that a job has begun, as PREFIX-STEP COMMAND."""
        return self._image.commands

    def hold_applies(self, on: bool) -> None:
        (self._image.hold_applies.set if on else self._image.hold_applies.clear)()

    def mute_plans(self, on: bool) -> None:
        self._image.mutes_plans = on

    def _decide(self, name: str, approved: bool) -> None:
        with self._guard:
            (rollout,) = self.clouddeploy.waiting(name)
            self.clouddeploy.decide(rollout, approved)

    def approve_in_console(self, name: str) -> None:
        self._decide(name, True)

    def reject_in_console(self, name: str) -> None:
        self._decide(name, False)

    def waiting(self, name: str) -> bool:
        with self._guard:
            return bool(self.clouddeploy.waiting(name))

    def schedule_agent(self, prefix: str, state: str = "ENABLED") -> None:
        """As the agent does for ``schedule.update_cron``."""
        self.serviceusage.enabled.add("cloudscheduler")
        self.cloudscheduler.add(f"{prefix}-agent-update", state)

    def leftovers(self) -> list[str]:
        """All that was made since the reset, but for enabled APIs."""
        with self._guard:
            kinds: dict[str, Iterable[str]] = {
                "bucket": self.storage.buckets,
                "secret": self.secretmanager.secrets,
                "service account": self.iam.accounts,
                "job": self.run.jobs,
                "target": self.clouddeploy.targets,
                "delivery pipeline": self.clouddeploy.pipelines,
                "schedule": self.cloudscheduler.jobs,
            }
            grants = self.iam.policy.grants() - self._first_grants
            found = [f"{kind} {last(name)}" for kind, names in kinds.items() for name in names]
            return sorted([*found, *(f"binding {role} {member}" for role, member in grants)])

    def _container(self, variables: dict[str, str], log: Callable[[str], None]) -> int:
        access = {
            **self.environ,
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.key_file),
            "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT": f"{self.url}/storage/v1/",
            "GOOGLE_STORAGE_CUSTOM_ENDPOINT": f"{self.url}/storage/v1/",
        }
        if not (bucket := self.storage.buckets.get(variables.get("INFRALIB_BUCKET", ""))):
            log("There is no such bucket.")
            return 1
        return self._image.run(variables, access, Files(bucket, self._guard), log).status

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()
        with self._guard:
            response = self._respond(request)
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        try:
            return self._answer(request)
        except Failure as failure:
            self.violations += [str(failure)] * isinstance(failure, Violation)
            return _error(failure)

    def _answer(self, request: Request) -> Response:
        if (request.method, request.path) == ("POST", "/token"):
            return _json(*self.tokens.grant(request.form))
        if (request.method, request.path) == ("POST", "/batch/storage/v1"):
            return wire.answer(request, self._respond)
        call = wire.read(request, self._handler)
        if not self.tokens.accepts(request.headers.get("Authorization", "")):
            raise Failure(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        named = re.match(r"/v\d/projects/([^/:]+)", request.path)
        if (named[1] if named else call.parameters.get("project", PROJECT)) != PROJECT:
            raise Failure(403, "PERMISSION_DENIED", "Permission denied on the project.")
        upload = f"/{call.parameters.get('name') or call.body.get('name')}" * (
            "uploadType" in call.parameters
        )
        self.calls.append(text := f"{call.method} {request.path}{upload}")
        self.writes += [text] * (request.method != "GET" and not call.method.endswith(_READING_POSTS))
        if fault := next((fault for fault in self._faults if fault[0] in text), None):
            self._faults.remove(fault)
            if fault[2]:
                self._perform(call)
            raise fault[1]
        return self._perform(call)

    def _handler(self, method: str) -> Any:
        service, _, rest = method.partition(".")
        return getattr(getattr(self, service), rest.replace(".", "_").lower(), None)

    def _perform(self, call: Call) -> Response:
        if not (handler := self._handler(call.method)):
            raise Violation(f"The lab has no {call.method}.")
        if (service := call.method.partition(".")[0]) not in self.serviceusage.enabled:
            raise ServiceDisabled(service)
        answer = handler(call)
        return answer if isinstance(answer, Response) else _json(200, answer)
