"""
The AWS stand-in's process. It prints its port, and then serves until its standard input closes.

moto answers most requests. Where it is laxer than AWS or differs from it, and that matters here, it is
corrected. CodeBuild and CodePipeline are our own.
"""

from __future__ import annotations

import io
import json
import logging
import re
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from moto.core.base_backend import BackendDict
from moto.core.model_instances import reset_model_data
from moto.iam.access_control import IAMPolicy, PermissionResult
from moto.iam.models import IAMBackend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import FakeBucket, FakeKey, s3_backends
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from estate_lab.infralib.base_image import BaseImage

from . import moto_account, service_models
from .codebuild import CodeBuild, SharedState
from .codepipeline import CodePipeline

_READ_ACTION_PREFIXES = ("Get", "Describe", "List", "BatchGet", "Query", "Scan", "AssumeRole")
_PUBLIC_ACCESS_FLAGS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
_DEFAULT_ROLE_SECONDS = 3600


def _evaluate_bucket_policy(bucket: Any, action: str, resource: str) -> Any:
    """Evaluate only statements without a condition, as if every request used TLS. moto would deny."""
    statements = json.loads(bucket.policy or "{}").get("Statement", [])
    if not isinstance(statements, list):
        statements = [statements]
    unconditional = [statement for statement in statements if "Condition" not in statement]
    if not unconditional:
        return PermissionResult.NEUTRAL
    return IAMPolicy(json.dumps({"Statement": unconditional})).is_action_permitted(action, resource)


def _error_response(request: Request, service: str, status: int, code: str) -> Response:
    """Return an error in the JSON or XML form that the service uses."""
    if "X-Amz-Target" in request.headers or service == "scheduler":
        return Response(json.dumps({"__type": code, "message": "The lab says no."}), status)
    error = f"<Error><Code>{code}</Code><Message>The lab says no.</Message></Error>"
    return Response(error if service == "s3" else f"<ErrorResponse>{error}</ErrorResponse>", status)


def _find_bucket(name: str) -> Any:
    """Return moto's bucket of this name in whichever account it is, or None."""
    partition, account = s3_backends.bucket_accounts.get(name, (None, None))
    return s3_backends[account][partition].buckets.get(name) if account and partition else None


class _BufferedHandler(WSGIRequestHandler):
    """
    Sends a response's head and body together.

    Go's SDK may close a connection on which the head arrives before it has noted its own request as sent. It
    would then miss the body and ask again, and so run into the lock that it has just taken.
    """

    wbufsize = -1

    def handle_expect_100(self) -> bool:
        """Send ``100 Continue`` at once, since the client waits for it."""
        super().handle_expect_100()
        self.wfile.flush()
        return True


class _Application:
    """The WSGI application in front of moto. ``POST /_lab/NAME`` calls the public method NAME."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()  # moto's conditional writes are not atomic
        self._calls: list[tuple[str, bool]] = []
        self._faults: list[dict[str, Any]] = []
        self._lifecycle_xml: dict[str, bytes] = {}  # by bucket
        self._token_expiry: dict[str, float] = {}  # by session token
        self._role_seconds = _DEFAULT_ROLE_SECONDS
        self._services_by_region: dict[str, tuple[CodeBuild, CodePipeline]] = {}
        self._protected_keys: list[str] = []
        self.shared = SharedState(BaseImage(folder), self._lock, "")

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        body = request.get_data()
        if request.path == "/_lab/reset":
            self._end_builds()
        with self._lock:
            if request.path.startswith("/_lab/"):
                command = getattr(self, request.path.removeprefix("/_lab/"))
                response = Response(json.dumps(command(**json.loads(body))))
            else:
                response = self._handle_aws_request(request, body)
        response.headers.remove("Date")  # the server adds its own
        return response(environ, start_response)

    def _end_builds(self) -> None:
        """Wait for all builds. One that outlived its test would write into the next test's account."""
        with self._lock:
            for _, codepipeline in self._services_by_region.values():
                for name in list(codepipeline.pipelines):
                    codepipeline.delete_pipeline({"name": name})
        self.shared.image.holds_applies = False
        for thread in self.shared.build_threads:
            thread.join(50)

    def reset(self) -> None:
        """Empty every account, and forget all calls and faults."""
        self.shared = SharedState(BaseImage(self._folder), self._lock, self.shared.url)
        BackendDict.reset()
        reset_model_data()
        for collection in (
            self._calls,
            self._faults,
            self._lifecycle_xml,
            self._token_expiry,
            self._services_by_region,
            self._protected_keys,
            s3_backends.bucket_accounts,
        ):
            collection.clear()
        self._role_seconds = _DEFAULT_ROLE_SECONDS

    def calls(self) -> list[tuple[str, bool]]:
        """Return each call since the reset, and whether it asks for a change."""
        return self._calls

    def fail(self, times: int, **fault: Any) -> None:
        """Queue a fault for the next ``times`` calls that match it."""
        self._faults += [fault] * times

    def set_role_lifetime(self, seconds: int) -> None:
        """Set how long the credentials from later AssumeRole calls last."""
        self._role_seconds = seconds

    def fill(self, bucket: str, keys: list[str]) -> None:
        """Store empty objects directly in moto's backend."""
        partition, account = s3_backends.bucket_accounts[bucket]
        for key in keys:
            s3_backends[account][partition].put_object(bucket, key, b"")

    def protect_from_deletion(self, keys: list[str]) -> None:
        """Set the keys for which DeleteObjects fails."""
        self._protected_keys = keys

    def set_delays(self, roles: float, policies: float, logs: float) -> None:
        """Set how many seconds new roles, their policies and log lines take to propagate."""
        self.shared.role_delay = roles
        self.shared.policy_delay = policies
        self.shared.log_delay = logs

    def commands(self) -> list[str]:
        """Return the commands that the base image has begun."""
        return self.shared.image.commands

    def builds(self) -> list[dict[str, Any]]:
        """Return the project, image, network and variables of each build that has started."""
        return self.shared.builds

    def hold_applies(self, enabled: bool) -> None:
        """Keep applies from ending, or let them end."""
        self.shared.image.holds_applies = enabled

    def mute_plans(self, enabled: bool) -> None:
        """Leave OpenTofu's plan out of the logs, or put it back."""
        self.shared.image.mutes_plans = enabled

    def approvals(self, step: str, approved: bool | None = None) -> int:
        """Return how many of a step's executions wait. With ``approved``, also approve or reject them."""
        pending = [
            approval
            for _, codepipeline in self._services_by_region.values()
            for approval in codepipeline.pending_approvals(step)
        ]
        if approved is not None:
            for pipeline, execution in pending:
                pipeline.finish_action(execution, approved)
        return len(pending)

    def leftovers(self) -> list[str]:
        """Return every resource as ``KIND NAME``, in the regions that have had a request."""
        resources = moto_account.list_resources(set(self._services_by_region))
        for codebuild, codepipeline in self._services_by_region.values():
            resources += [f"project {name}" for name in codebuild.projects]
            resources += [f"pipeline {name}" for name in codepipeline.pipelines]
        return sorted(resources)

    def _handle_aws_request(self, request: Request, body: bytes) -> Response:
        """Record the call, and answer it unless its token has expired or a fault is queued for it."""
        scope = re.search(r"/([\w-]+)/([\w-]+)/aws4_request", request.headers.get("Authorization", ""))
        region, service = scope.groups() if scope else ("us-east-1", "s3")
        if region not in self._services_by_region:
            codebuild = CodeBuild(self.shared, region)
            self._services_by_region[region] = (codebuild, CodePipeline(self.shared, codebuild))
        action = request.headers.get("X-Amz-Target", "").rpartition(".")[2] or request.form.get("Action")
        if action:
            call = f"{service} {action}"
            is_write = not action.startswith(_READ_ACTION_PREFIXES)
        else:
            call = f"{service} {request.method} {request.full_path.rstrip('?')}"
            is_write = request.method not in ("GET", "HEAD")
        self._calls.append((call, is_write))
        session_token = request.headers.get("X-Amz-Security-Token", "")
        if self._token_expiry.get(session_token, float("inf")) < time.time():
            return _error_response(request, service, 400, "ExpiredToken")
        fault = next((fault for fault in self._faults if fault["call"] in call), None)
        if fault:
            self._faults.remove(fault)
            if fault["takes_effect"]:
                self._route(request, body, region, service, action)
            return _error_response(request, service, fault["status"], fault["code"])
        return self._route(request, body, region, service, action)

    def _route(
        self, request: Request, body: bytes, region: str, service: str, action: str | None
    ) -> Response:
        is_delayed_log = action == "GetLogEvents" and self.shared.log_delay
        if action and (is_delayed_log or service in ("codebuild", "codepipeline")):
            return self._handle_without_moto(region, service, action, body)
        if action in ("CreateKey", "PutKeyPolicy") and moto_account.names_missing_role(body.decode()):
            return _error_response(request, service, 400, "MalformedPolicyDocumentException")
        if action == "AssociateKmsKey":  # which moto lacks
            arguments = json.loads(body)
            if moto_account.set_log_key(region, arguments["logGroupName"], arguments["kmsKeyId"]):
                return Response("{}")
            return _error_response(request, service, 400, "ResourceNotFoundException")
        if action == "AssumeRole":
            return self._assume_role(request, body)
        return self._handle_s3(request, body) if service == "s3" else self._forward_to_moto(request, body)

    def _handle_without_moto(self, region: str, service: str, action: str, body: bytes) -> Response:
        codebuild, codepipeline = self._services_by_region[region]
        backend = codepipeline if service == "codepipeline" else codebuild
        try:
            return Response(json.dumps(service_models.dispatch(backend, service, action, json.loads(body))))
        except service_models.ServiceError as error:
            return Response(json.dumps({"__type": error.code, "message": str(error)}), 400)

    def _forward_to_moto(self, request: Request, body: bytes) -> Response:
        environ = {**request.environ, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        environ.pop("werkzeug.request", None)
        return Response.from_app(self._moto, environ, buffered=True)

    def _assume_role(self, request: Request, body: bytes) -> Response:
        """Issue credentials with the configured lifetime, and note their expiry, which moto ignores."""
        expires_at = time.time() + self._role_seconds
        body = re.sub(rb"&DurationSeconds=\d+", b"", body) + b"&DurationSeconds=%d" % self._role_seconds
        response = self._forward_to_moto(request, body)
        token_match = re.search("<SessionToken>(.*?)<", response.get_data(as_text=True))
        if token_match:
            self._token_expiry[token_match[1]] = expires_at
        return response

    def _delete_objects(self, request: Request, body: bytes) -> Response:
        """Enforce S3's limit of 1000 objects, and refuse the protected keys."""
        if body.count(b"<Object>") > 1000:
            return _error_response(request, "s3", 400, "MalformedXML")
        errors = ""
        for key in map(escape, self._protected_keys):
            body, count = re.subn(f"<Object><Key>{re.escape(key)}</Key>.*?</Object>".encode(), b"", body)
            errors += f"<Error><Key>{key}</Key><Code>AccessDenied</Code></Error>" * count
        response = self._forward_to_moto(request, body)
        return Response(f"<DeleteResult>{errors}</DeleteResult>") if errors else response

    def _handle_s3(self, request: Request, body: bytes) -> Response:
        bucket_name, _, key = request.path[1:].partition("/")
        existing_bucket = _find_bucket(bucket_name)
        expected_owner = request.headers.get("X-Amz-Expected-Bucket-Owner")
        if existing_bucket and expected_owner not in (None, existing_bucket.account_id):
            return _error_response(request, "s3", 403, "AccessDenied")
        if "delete" in request.args:
            return self._delete_objects(request, body)
        response = self._forward_to_moto(request, body)
        if key or response.status_code != 200:
            return response
        if not existing_bucket and _find_bucket(bucket_name):  # S3 blocks public access to a new bucket
            partition, account = s3_backends.bucket_accounts[bucket_name]
            flags = dict.fromkeys(_PUBLIC_ACCESS_FLAGS, "true")
            s3_backends[account][partition].put_public_access_block(bucket_name, flags)
        if "lifecycle" in request.args:  # moto forgets parts of a rule
            if request.method == "PUT":
                self._lifecycle_xml[bucket_name] = body
            response.set_data(self._lifecycle_xml[bucket_name] if request.method == "GET" else b"")
        return response


def main() -> None:
    """Patch moto and serve on a free loopback port. The only argument is the folder for the builds."""
    FakeBucket.get_permission = _evaluate_bucket_policy  # type: ignore[method-assign,assignment]
    IAMBackend._init_aws_policies = moto_account.create_managed_policies  # type: ignore[method-assign,assignment]
    # moto copies every version, with its content, for each page of a listing.
    FakeKey.__deepcopy__ = lambda key, memo: key  # type: ignore[attr-defined]
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    application = _Application(Path(sys.argv[1]))
    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=_BufferedHandler)
    application.shared.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdout = sys.stderr
    sys.stdin.read()


if __name__ == "__main__":
    main()
