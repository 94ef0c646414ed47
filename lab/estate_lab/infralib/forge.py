"""Serves real git repositories over TLS, with git's own HTTP backend."""

from __future__ import annotations

import base64
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

from estate_lab.web import CertificateAuthority, Request, Response, Server

_IGNORE_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Forge(Server):
    """A git server for the repositories in ``folder``, with a certificate authority of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = CertificateAuthority()
        self.logins: dict[str, tuple[str, str]] = {}  # the user and password of each private repository
        super().__init__(self._handle_request, self.authority)

    def release(self, name: str, tag: str, files: Mapping[str, str]) -> str:
        """Commit ``files`` on top of the last release, tag the commit, and return the repository's URL."""
        work_tree = self.folder / f"{name}.git"
        for path, text in files.items():
            (work_tree / path).parent.mkdir(parents=True, exist_ok=True)
            (work_tree / path).write_text(text)
        author = ("-c", "user.name=estate-lab", "-c", "user.email=lab@example.invalid")
        for command in ("init -q -b main", "add -A", f"commit -q --allow-empty -m {tag}", f"tag -f {tag}"):
            argv = ["git", *author, *command.split()]
            subprocess.run(
                argv,
                cwd=work_tree,
                env=os.environ | _IGNORE_USER_CONFIG,
                check=True,
                capture_output=True,
                timeout=60,
            )
        return f"{self.url}/{name}"

    def _handle_request(self, request: Request) -> Response:
        login = self.logins.get(request.path.lstrip("/").partition(".git/")[0])
        if (
            login
            and request.headers["Authorization"]
            != f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        ):
            return Response(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": urlencode(request.query),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "REMOTE_USER": login[0] if login else "",  # only a private repository accepts a push
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"],
            input=request.body,
            env=variables | _IGNORE_USER_CONFIG,
            capture_output=True,
            check=False,
            timeout=60,
        )
        head, _, body = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Response(int(headers.pop("Status", "200")[:3]), body, headers)
