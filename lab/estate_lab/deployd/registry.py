"""GitLab's generic package registry, its object storage and Gitea's releases, each on a port of its own."""

from __future__ import annotations

import base64
import hashlib
import re
import secrets
from collections import deque
from contextlib import ExitStack

from estate_lab.web import CertificateAuthority, Request, Response, Server

_GITLAB = re.compile(
    r"/api/v4/projects/(?:42|monky%2Fdeployd)/packages/generic/monky-deployd/([^/]+/[\w.+~@/-]+)"
)
_GITEA = re.compile(r"/monky/deployd/releases/download/([^/]+/[^/]+)")
_REASONS = {401: "Unauthorized", 403: "Forbidden", 404: "Not Found"}
LOGIN_PAGE = Response(200, b"<!DOCTYPE html>\n<title>Sign in</title>", {"Content-Type": "text/html"})


def _refusal(status: int) -> Response:
    return Response.json(status, {"message": f"{status} {_REASONS[status]}"})


class Registry:
    def __init__(self) -> None:
        self.authority, self.files = CertificateAuthority(), dict[str, bytes]()
        self.token, self.token_without_scope, self.token_of_another_project, self.gitea_token = (
            f"gldt-{secrets.token_hex(10)}" for _ in range(4)
        )
        self.direct_download = False  # redirect to object storage
        self.gitea_is_private = False
        self.faults: deque[Response] = deque()  # GitLab's next answers
        self._signature = secrets.token_hex(16)

    def __enter__(self) -> Registry:
        with ExitStack() as stack:
            self.gitlab, self.storage, self.gitea = (
                stack.enter_context(Server(answer, self.authority))
                for answer in (self._gitlab, self._storage, self._gitea)
            )
            self._stack = stack.pop_all()
        self.base_url = f"{self.gitlab.url}/api/v4/projects/42/packages/generic/monky-deployd"
        self.gitea_url = f"{self.gitea.url}/monky/deployd/releases/download"
        return self

    def __exit__(self, *exc: object) -> None:
        self._stack.close()

    def publish(self, version: str, arch: str, deb: bytes) -> str:
        """With the checksum file beside it. Returns the key in ``files``."""
        name = f"monky-deployd_{version}_{arch}.deb"
        self.files[f"{version}/{name}"] = deb
        self.files[f"{version}/{name}.sha256"] = f"{hashlib.sha256(deb).hexdigest()}  {name}\n".encode()
        return f"{version}/{name}"

    def _gitlab(self, request: Request) -> Response:
        if self.faults:
            return self.faults.popleft()
        token = request.headers.get("DEPLOY-TOKEN")
        if (basic := request.headers.get("Authorization", "")).startswith("Basic "):
            token = base64.b64decode(basic.split()[1]).decode().partition(":")[2]
        found = _GITLAB.fullmatch(request.path)
        if token != self.token:
            known = {self.token_without_scope: 403, self.token_of_another_project: 404}
            return _refusal(known.get(token or "", 401))
        if not found or found[1] not in self.files:
            return _refusal(404)
        if self.direct_download:
            signed = f"{self.storage.url}/{found[1]}?X-Amz-Signature={self._signature}"
            return Response(302, headers={"Location": signed})
        body = self.files[found[1]]
        return Response(200, body, {"X-Checksum-SHA256": hashlib.sha256(body).hexdigest()})

    def _storage(self, request: Request) -> Response:
        if request.query.get("X-Amz-Signature") != self._signature or "Authorization" in request.headers:
            return Response(403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>")
        return Response(200, self.files[request.path[1:]])

    def _gitea(self, request: Request) -> Response:
        found = _GITEA.fullmatch(request.path)
        allowed = (
            not self.gitea_is_private or request.headers.get("Authorization") == f"token {self.gitea_token}"
        )
        if allowed and found and found[1] in self.files:
            return Response(200, self.files[found[1]])
        return Response(404, b"Not found.\n")
