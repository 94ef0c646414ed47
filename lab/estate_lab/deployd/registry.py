"""Stand-ins for GitLab's generic package registry, its object storage, and Gitea's releases."""

from __future__ import annotations

import base64
import hashlib
import re
import secrets
from collections import deque
from contextlib import ExitStack

from estate_lab.web import CertificateAuthority, Request, Response, Server

_GITLAB_PATH = re.compile(
    r"/api/v4/projects/(?:42|monky%2Fdeployd)/packages/generic/monky-deployd/([^/]+/[\w.+~@/-]+)"
)
_GITEA_PATH = re.compile(r"/monky/deployd/releases/download/([^/]+/[^/]+)")
_REASONS = {401: "Unauthorized", 403: "Forbidden", 404: "Not Found"}
LOGIN_PAGE = Response(200, b"<!DOCTYPE html>\n<title>Sign in</title>", {"Content-Type": "text/html"})


def _error_response(status: int) -> Response:
    return Response.json(status, {"message": f"{status} {_REASONS[status]}"})


def _new_token() -> str:
    return f"gldt-{secrets.token_hex(10)}"


class Registry:
    """Three HTTPS servers, each on its own port, that serve the same files. Use it as a context manager."""

    def __init__(self) -> None:
        self.authority = CertificateAuthority()
        self.files: dict[str, bytes] = {}  # by VERSION/FILE_NAME
        self.token = _new_token()
        self.token_without_scope = _new_token()
        self.token_of_another_project = _new_token()
        self.gitea_token = _new_token()
        self.direct_download = False  # if true, GitLab redirects to its object storage
        self.gitea_is_private = False
        self.faults: deque[Response] = deque()  # GitLab sends these first, one for each request
        self._signature = secrets.token_hex(16)

    def __enter__(self) -> Registry:
        with ExitStack() as stack:
            self.gitlab = stack.enter_context(Server(self._handle_gitlab, self.authority))
            self.storage = stack.enter_context(Server(self._handle_storage, self.authority))
            self.gitea = stack.enter_context(Server(self._handle_gitea, self.authority))
            self._stack = stack.pop_all()
        self.base_url = f"{self.gitlab.url}/api/v4/projects/42/packages/generic/monky-deployd"
        self.gitea_url = f"{self.gitea.url}/monky/deployd/releases/download"
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def publish(self, version: str, arch: str, deb: bytes) -> str:
        """Serve a package and its checksum file, and return the package's key in ``files``."""
        name = f"monky-deployd_{version}_{arch}.deb"
        self.files[f"{version}/{name}"] = deb
        self.files[f"{version}/{name}.sha256"] = f"{hashlib.sha256(deb).hexdigest()}  {name}\n".encode()
        return f"{version}/{name}"

    def _handle_gitlab(self, request: Request) -> Response:
        if self.faults:
            return self.faults.popleft()
        token = request.headers.get("DEPLOY-TOKEN")
        authorization = request.headers.get("Authorization", "")
        if authorization.startswith("Basic "):
            token = base64.b64decode(authorization.split()[1]).decode().partition(":")[2]
        path_match = _GITLAB_PATH.fullmatch(request.path)
        if token != self.token:
            status_by_token = {self.token_without_scope: 403, self.token_of_another_project: 404}
            return _error_response(status_by_token.get(token or "", 401))
        if not path_match or path_match[1] not in self.files:
            return _error_response(404)
        if self.direct_download:
            signed_url = f"{self.storage.url}/{path_match[1]}?X-Amz-Signature={self._signature}"
            return Response(302, headers={"Location": signed_url})
        body = self.files[path_match[1]]
        return Response(200, body, {"X-Checksum-SHA256": hashlib.sha256(body).hexdigest()})

    def _handle_storage(self, request: Request) -> Response:
        if request.query.get("X-Amz-Signature") != self._signature or "Authorization" in request.headers:
            return Response(403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>")
        return Response(200, self.files[request.path[1:]])

    def _handle_gitea(self, request: Request) -> Response:
        path_match = _GITEA_PATH.fullmatch(request.path)
        is_allowed = (
            not self.gitea_is_private or request.headers.get("Authorization") == f"token {self.gitea_token}"
        )
        if is_allowed and path_match and path_match[1] in self.files:
            return Response(200, self.files[path_match[1]])
        return Response(404, b"Not found.\n")
