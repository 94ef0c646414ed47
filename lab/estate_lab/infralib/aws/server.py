"""
Runs moto until its input closes, after printing the port.

Where moto is laxer than AWS or differs from it, and the difference matters here, it is corrected.
CodeBuild and CodePipeline are our own.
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

from estate_lab.infralib.base_image import Image

from . import moto_account, service_models
from .codebuild import CodeBuild, Site
from .codepipeline import CodePipeline

_READS = ("Get", "Describe", "List", "BatchGet", "Query", "Scan", "AssumeRole")
_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


def _permission(bucket: Any, action: str, resource: str) -> Any:
    """moto denies wherever a statement has a condition. Here every request counts as made over TLS."""
    statements = json.loads(bucket.policy or "{}").get("Statement", [])
    listed = statements if isinstance(statements, list) else [statements]
    if not (plain := [statement for statement in listed if "Condition" not in statement]):
        return PermissionResult.NEUTRAL
    return IAMPolicy(json.dumps({"Statement": plain})).is_action_permitted(action, resource)


def _error(request: Request, service: str, status: int, code: str) -> Response:
    if "X-Amz-Target" in request.headers or service == "scheduler":
        return Response(json.dumps({"__type": code, "message": "The lab says no."}), status)
    error = f"<Error><Code>{code}</Code><Message>The lab says no.</Message></Error>"
    return Response(error if service == "s3" else f"<ErrorResponse>{error}</ErrorResponse>", status)


def _bucket(name: str) -> Any:
    partition, account = s3_backends.bucket_accounts.get(name, (None, None))
    return s3_backends[account][partition].buckets.get(name) if account and partition else None


class _Handler(WSGIRequestHandler):
    """
    Sends an answer's head and body together.

    Go's SDK may close a connection on which the head comes before it has noted its own request as sent. It
    would then miss the body and ask again, and so find the lock that it has just taken.
    """

    wbufsize = -1

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True


class _Front:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._guard = threading.Lock()  # moto's conditional writes are not atomic
        self._calls: list[tuple[str, bool]] = []
        self._faults: list[dict[str, Any]] = []
        self._lifecycles: dict[str, bytes] = {}
        self._token_ends: dict[str, float] = {}
        self._role_seconds = 3600
        self._regions: dict[str, tuple[CodeBuild, CodePipeline]] = {}
        self._protected: list[str] = []
        self.site = Site(Image(folder), self._guard, "")

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        body = request.get_data()
        if request.path == "/_lab/reset":
            self._drain()
        with self._guard:
            if request.path.startswith("/_lab/"):
                command = getattr(self, request.path.removeprefix("/_lab/"))
                response = Response(json.dumps(command(**json.loads(body))))
            else:
                response = self._answer(request, body)
        response.headers.remove("Date")  # the server adds its own
        return response(environ, start_response)

    def _drain(self) -> None:
        """A build that outlived its test would write into the next one's account."""
        with self._guard:
            for _, service in self._regions.values():
                for name in list(service.pipelines):
                    service.delete_pipeline({"name": name})
        self.site.image.hold_applies.clear()
        for thread in self.site.threads:
            thread.join(50)

    def reset(self) -> None:
        self.site = Site(Image(self._folder), self._guard, self.site.url)
        BackendDict.reset()
        reset_model_data()
        for kept in (
            self._calls,
            self._faults,
            self._lifecycles,
            self._token_ends,
            self._regions,
            self._protected,
            s3_backends.bucket_accounts,
        ):
            kept.clear()
        self._role_seconds = 3600

    def calls(self) -> list[tuple[str, bool]]:
        return self._calls

    def fail(self, times: int, **fault: Any) -> None:
        self._faults += [fault] * times

    def limit_roles(self, seconds: int) -> None:
        self._role_seconds = seconds

    def fill(self, bucket: str, keys: list[str]) -> None:
        partition, account = s3_backends.bucket_accounts[bucket]
        for key in keys:
            s3_backends[account][partition].put_object(bucket, key, b"")

    def protect(self, keys: list[str]) -> None:
        self._protected = keys

    def delay(self, roles: float, policies: float, logs: float) -> None:
        self.site.role_delay, self.site.policy_delay, self.site.log_delay = roles, policies, logs

    def commands(self) -> list[str]:
        return self.site.image.commands

    def builds(self) -> list[dict[str, Any]]:
        return self.site.builds

    def hold_applies(self, on: bool) -> None:
        (self.site.image.hold_applies.set if on else self.site.image.hold_applies.clear)()

    def mute_plans(self, on: bool) -> None:
        self.site.image.mutes_plans = on

    def approvals(self, name: str, verdict: bool | None = None) -> int:
        found = [one for _, service in self._regions.values() for one in service.approvals(name)]
        if verdict is not None:
            for pipeline, execution in found:
                pipeline.finish(execution, verdict)
        return len(found)

    def leftovers(self) -> list[str]:
        found = moto_account.resources(set(self._regions))
        for builder, service in self._regions.values():
            found += [f"project {name}" for name in builder.projects]
            found += [f"pipeline {name}" for name in service.pipelines]
        return sorted(found)

    def _own(self, region: str, service: str, action: str, body: bytes) -> Response:
        builder, pipelines = self._regions[region]
        try:
            backend = pipelines if service == "codepipeline" else builder
            return Response(json.dumps(service_models.serve(backend, service, action, json.loads(body))))
        except service_models.Fault as err:
            return Response(json.dumps({"__type": err.code, "message": str(err)}), 400)

    def _answer(self, request: Request, body: bytes) -> Response:
        scope = re.search(r"/([\w-]+)/([\w-]+)/aws4_request", request.headers.get("Authorization", ""))
        region, service = scope.groups() if scope else ("us-east-1", "s3")
        if region not in self._regions:
            self._regions[region] = (
                (builder := CodeBuild(self.site, region)),
                CodePipeline(self.site, builder),
            )
        action = request.headers.get("X-Amz-Target", "").rpartition(".")[2] or request.form.get("Action")
        call = f"{service} {action or f'{request.method} {request.full_path}'.rstrip('?')}"
        self._calls.append(
            (call, not action.startswith(_READS) if action else request.method not in ("GET", "HEAD"))
        )
        if self._token_ends.get(request.headers.get("X-Amz-Security-Token", ""), float("inf")) < time.time():
            return _error(request, service, 400, "ExpiredToken")
        if fault := next((fault for fault in self._faults if fault["call"] in call), None):
            self._faults.remove(fault)
            if fault["lands"]:
                self._route(request, body, region, service, action)
            return _error(request, service, fault["status"], fault["code"])
        return self._route(request, body, region, service, action)

    def _route(
        self, request: Request, body: bytes, region: str, service: str, action: str | None
    ) -> Response:
        is_late = action == "GetLogEvents" and self.site.log_delay
        if action and (is_late or service in ("codebuild", "codepipeline")):
            return self._own(region, service, action, body)
        if action == "AssumeRole":
            return self._assume(request, body)
        return self._s3(request, body) if service == "s3" else self._forward(request, body)

    def _forward(self, request: Request, body: bytes) -> Response:
        environ = {**request.environ, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        environ.pop("werkzeug.request", None)
        return Response.from_app(self._moto, environ, buffered=True)

    def _assume(self, request: Request, body: bytes) -> Response:
        end = time.time() + self._role_seconds
        body = re.sub(rb"&DurationSeconds=\d+", b"", body) + b"&DurationSeconds=%d" % self._role_seconds
        response = self._forward(request, body)
        if token := re.search("<SessionToken>(.*?)<", response.get_data(as_text=True)):
            self._token_ends[token[1]] = end
        return response

    def _delete_objects(self, request: Request, body: bytes) -> Response:
        if body.count(b"<Object>") > 1000:
            return _error(request, "s3", 400, "MalformedXML")
        errors = ""
        for key in map(escape, self._protected):
            body, count = re.subn(f"<Object><Key>{re.escape(key)}</Key>.*?</Object>".encode(), b"", body)
            errors += f"<Error><Key>{key}</Key><Code>AccessDenied</Code></Error>" * count
        response = self._forward(request, body)
        return Response(f"<DeleteResult>{errors}</DeleteResult>") if errors else response

    def _s3(self, request: Request, body: bytes) -> Response:
        name, _, key = request.path[1:].partition("/")
        before, owner = _bucket(name), request.headers.get("X-Amz-Expected-Bucket-Owner")
        if before and owner not in (None, before.account_id):
            return _error(request, "s3", 403, "AccessDenied")
        if "delete" in request.args:
            return self._delete_objects(request, body)
        response = self._forward(request, body)
        if key or response.status_code != 200:
            return response
        if not before and _bucket(name):  # S3 blocks public access to a new bucket
            partition, account = s3_backends.bucket_accounts[name]
            s3_backends[account][partition].put_public_access_block(name, dict.fromkeys(_BLOCKS, "true"))
        if "lifecycle" in request.args:  # moto forgets parts of a rule
            if request.method == "PUT":
                self._lifecycles[name] = body
            response.set_data(self._lifecycles[name] if request.method == "GET" else b"")
        return response


def main() -> None:
    FakeBucket.get_permission = _permission  # type: ignore[method-assign,assignment]
    IAMBackend._init_aws_policies = moto_account.managed_policies  # type: ignore[method-assign,assignment]
    # moto copies every version, with its content, for each page of a listing.
    FakeKey.__deepcopy__ = lambda key, memo: key  # type: ignore[attr-defined]
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server(
        "127.0.0.1", 0, front := _Front(Path(sys.argv[1])), threaded=True, request_handler=_Handler
    )
    front.site.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdout = sys.stderr
    sys.stdin.read()


if __name__ == "__main__":
    main()
