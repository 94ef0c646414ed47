"""A stand-in for Google Cloud on loopback: one project, whose jobs run the base image's stand-in."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from estate_lab.infralib.base_image import BaseImage

from . import wire
from .common import Operations, short_name
from .deploy import CloudDeploy
from .discovery import ApiError, Call, ViolationError
from .iam import Iam, ResourceManager
from .logs import CloudLogging
from .run import CloudRun
from .secret_manager import SecretManager
from .small_apis import CloudScheduler, Gke, ServiceDisabledError, ServiceUsage
from .storage import Blob, CloudStorage, LockedBucket
from .tokens import TokenService

PROJECT = "estate-lab"
LOCATION = "europe-north1"
ZONE = "europe-north1-a"
_READ_ONLY_POSTS = (".getIamPolicy", ".entries.list")


class _Fault(NamedTuple):
    call: str  # text that a call must contain to be hit
    error: ApiError
    takes_effect: bool


def _json_response(status: int, content: object) -> Response:
    return Response(json.dumps(content), status, content_type="application/json")


def _error_response(error: ApiError) -> Response:
    """Return an error in the newer of Google's two forms, or in the older one that Cloud Storage uses."""
    reason: dict[str, Any] = (
        {"status": error.reason} if error.reason.isupper() else {"errors": [{"reason": error.reason}]}
    )
    if isinstance(error, ServiceDisabledError):
        reason["details"] = [
            {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "SERVICE_DISABLED"}
        ]
    return _json_response(error.status, {"error": {"code": error.status, "message": str(error), **reason}})


class _QuietHandler(WSGIRequestHandler):
    def log(self, *args: Any) -> None:
        """Log nothing."""


class Google:
    """
    Serves the project from a thread, and lets a test inspect it and inject faults.

    ``settings`` are the pillar keys that point to it, and ``environ`` the variables that a minion needs.
    Each API is an attribute with Google's name for it: ``storage.objects.get`` calls ``storage.objects_get``.
    """

    account = PROJECT
    region = LOCATION
    zone = ZONE

    def __init__(self, folder: Path) -> None:
        self.key_file = folder / "google-key.json"
        self.tokens = TokenService(PROJECT)
        self._lock = threading.Lock()
        self._folder = folder
        self._create_services()

    def __enter__(self) -> Google:
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=_QuietHandler)
        self.url = f"http://127.0.0.1:{self._server.port}"
        key_json = self.tokens.key_file_text(f"{self.url}/token")
        self.key_file.parent.mkdir(parents=True, exist_ok=True)
        self.key_file.touch(0o600)
        self.key_file.write_text(key_json)
        self.settings = {
            "project_id": PROJECT,
            "location": LOCATION,
            "zone": ZONE,
            "google_application_credentials_json": key_json,
            "endpoint_url": self.url,
        }
        self.environ = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            # Go's client cannot be told to skip the metadata server. Here it is recorded as a violation.
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
        }
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._wait_for_jobs()
        self._server.shutdown()
        self._server.server_close()

    def _wait_for_jobs(self) -> None:
        self.hold_applies(False)
        for thread in self.run.threads:
            thread.join(60)

    def reset(self) -> None:
        """Empty the project, and forget all calls and faults."""
        self._wait_for_jobs()
        self._create_services()

    def _create_services(self) -> None:
        with self._lock:
            self._image = BaseImage(self._folder / "image")
            self.operations = Operations()
            self.storage = CloudStorage(PROJECT)
            self.secretmanager = SecretManager()
            self.container = Gke()
            self.serviceusage = ServiceUsage(self.operations)
            self.logging = CloudLogging(PROJECT)
            self.iam = Iam(PROJECT, self.tokens.email)
            self.cloudscheduler = CloudScheduler(PROJECT, LOCATION)
            self.cloudresourcemanager = ResourceManager(self.iam)
            self.run = CloudRun(self.operations, self.iam, self.secretmanager, self.logging, self._run_image)
            self.clouddeploy = CloudDeploy(self.operations, self.iam, self.storage, self.run)
            self._initial_grants = self.iam.policy.grants()
            self.calls: list[str] = []  # such as "storage.objects.get /storage/v1/b/name/o/key"
            self.writes: list[str] = []  # the calls that ask for a change
            self.violations: list[str] = []  # requests that break the discovery documents
            self._faults: list[_Fault] = []

    def fail(self, call: str, status: int, code: str, times: int = 1, takes_effect: bool = False) -> None:
        """Fail the next calls that contain the text ``call``. With ``takes_effect``, carry them out first."""
        self._faults += [_Fault(call, ApiError(status, code, "The lab says no."), takes_effect)] * times

    def fill(self, bucket: str, keys: list[str]) -> None:
        """Store many empty objects quickly."""
        self.storage.buckets[bucket].objects.update({key: Blob(b"") for key in keys})

    @property
    def commands(self) -> list[str]:
        """Each command that a job has begun, as ``PREFIX-STEP COMMAND``."""
        return self._image.commands

    def hold_applies(self, enabled: bool) -> None:
        """Keep applies from ending, or let them end."""
        self._image.holds_applies = enabled

    def mute_plans(self, enabled: bool) -> None:
        """Leave OpenTofu's plan out of the logs, or put it back."""
        self._image.mutes_plans = enabled

    def _decide(self, step: str, approved: bool) -> None:
        with self._lock:
            (rollout,) = self.clouddeploy.pending_rollouts(step)
            self.clouddeploy.decide(rollout, approved)

    def approve_in_console(self, step: str) -> None:
        """Approve a step's waiting rollout, as a person would in the Google Cloud console."""
        self._decide(step, True)

    def reject_in_console(self, step: str) -> None:
        """Reject a step's waiting rollout, as a person would in the Google Cloud console."""
        self._decide(step, False)

    def awaits_approval(self, step: str) -> bool:
        """Return whether a rollout of ``PREFIX-STEP`` waits for an approval."""
        with self._lock:
            return bool(self.clouddeploy.pending_rollouts(step))

    def schedule_agent(self, prefix: str, state: str = "ENABLED") -> None:
        """Create the schedule that the agent creates for ``schedule.update_cron``."""
        self.serviceusage.enabled.add("cloudscheduler")
        self.cloudscheduler.add_schedule(f"{prefix}-agent-update", state)

    def leftovers(self) -> list[str]:
        """Return every resource and role binding created since the reset. Enabled APIs do not count."""
        with self._lock:
            names_by_kind: dict[str, Iterable[str]] = {
                "bucket": self.storage.buckets,
                "secret": self.secretmanager.secrets,
                "service account": self.iam.accounts,
                "job": self.run.jobs,
                "target": self.clouddeploy.targets,
                "delivery pipeline": self.clouddeploy.pipelines,
                "schedule": self.cloudscheduler.jobs,
            }
            new_grants = self.iam.policy.grants() - self._initial_grants
            resources = [
                f"{kind} {short_name(name)}" for kind, names in names_by_kind.items() for name in names
            ]
            return sorted([*resources, *(f"binding {role} {member}" for role, member in new_grants)])

    def _run_image(self, variables: dict[str, str], write_log: Callable[[str], None]) -> int:
        cloud_access = {
            **self.environ,
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.key_file),
            "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT": f"{self.url}/storage/v1/",
            "GOOGLE_STORAGE_CUSTOM_ENDPOINT": f"{self.url}/storage/v1/",
        }
        bucket = self.storage.buckets.get(variables.get("INFRALIB_BUCKET", ""))
        if not bucket:
            write_log("There is no such bucket.")
            return 1
        return self._image.run(variables, cloud_access, LockedBucket(bucket, self._lock), write_log).exit_code

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()  # read the body before taking the lock
        with self._lock:
            response = self._respond(request)
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        try:
            return self._handle_request(request)
        except ApiError as error:
            if isinstance(error, ViolationError):
                self.violations.append(str(error))
            return _error_response(error)

    def _handle_request(self, request: Request) -> Response:
        """Check and record a call, and answer it unless a fault is queued for it."""
        if (request.method, request.path) == ("POST", "/token"):
            return _json_response(*self.tokens.issue_token(request.form))
        if (request.method, request.path) == ("POST", "/batch/storage/v1"):
            return wire.respond_to_batch(request, self._respond)
        call = wire.parse_call(request, self._find_handler)
        if not self.tokens.accepts(request.headers.get("Authorization", "")):
            raise ApiError(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        project_match = re.match(r"/v\d/projects/([^/:]+)", request.path)
        project = project_match[1] if project_match else call.parameters.get("project", PROJECT)
        if project != PROJECT:
            raise ApiError(403, "PERMISSION_DENIED", "Permission denied on the project.")
        description = f"{call.method} {request.path}"
        if "uploadType" in call.parameters:
            description += f"/{call.parameters.get('name') or call.body.get('name')}"
        self.calls.append(description)
        if request.method != "GET" and not call.method.endswith(_READ_ONLY_POSTS):
            self.writes.append(description)
        fault = next((fault for fault in self._faults if fault.call in description), None)
        if fault:
            self._faults.remove(fault)
            if fault.takes_effect:
                self._dispatch(call)
            raise fault.error
        return self._dispatch(call)

    def _find_handler(self, method_id: str) -> Any:
        service, _, method_path = method_id.partition(".")
        return getattr(getattr(self, service), method_path.replace(".", "_").lower(), None)

    def _dispatch(self, call: Call) -> Response:
        handler = self._find_handler(call.method)
        if not handler:
            raise ViolationError(f"The lab has no {call.method}.")
        service = call.method.partition(".")[0]
        if service not in self.serviceusage.enabled:
            raise ServiceDisabledError(service)
        result = handler(call)
        return result if isinstance(result, Response) else _json_response(200, result)
