"""Runs Debian's OCI registry on loopback, and publishes releases to it as Entigo's release job does."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import time
import uuid
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import bcrypt
import requests
from google.auth import jwt
from google.auth.crypt import es256

from estate_lab.downloads import build_cached, unpack_debian_packages
from estate_lab.site import free_ports, write_yaml
from estate_lab.web import CertificateAuthority, Request, Response, Server
from saltext_estate.core.errors import TransientError
from saltext_estate.core.waiting import Deadline, retry_until

LOGIN = ("robot", "r3gistry-pa$$")
PUBLIC = "public"  # with tokens, anybody may read the packages below this path

_PACKAGE = "docker-registry"
_SERVICE = "estate-lab"
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"


def _ensure_program(emit: Callable[[str], None]) -> Path:
    def build(build_folder: Path) -> None:
        emit("Downloading an OCI registry ...")
        scratch = build_folder / "work"
        scratch.mkdir()
        unpack_debian_packages([_PACKAGE], scratch)
        shutil.copy(scratch / "debian/usr/bin" / _PACKAGE, build_folder)
        shutil.rmtree(scratch)

    return build_cached("registry", _PACKAGE, build) / _PACKAGE


def _zip(files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return buffer.getvalue()


def _pack_chart(name: str, files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """
    A context manager that serves over TLS. It asks for ``LOGIN`` by one of two schemes.

    GitHub's and AWS's public registries use ``token``, and a private ECR uses ``basic``.
    """

    def __init__(
        self, folder: Path, authority: CertificateAuthority, scheme: Literal["token", "basic"]
    ) -> None:
        self._folder = folder
        self._authority = authority
        self._scheme = scheme
        self.host = f"127.0.0.1:{free_ports(1)[0]}"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(folder / "ca.pem")

    def __enter__(self) -> Registry:
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as self._cleanup:
            self._cleanup.enter_context(self._session)
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _configure_logins(self) -> dict[str, Any]:
        if self._scheme == "basic":
            digest = bcrypt.hashpw(LOGIN[1].encode(), bcrypt.gensalt(4)).decode()
            (self._folder / "htpasswd").write_text(f"{LOGIN[0]}:{digest}\n")
            return {"htpasswd": {"realm": _SERVICE, "path": "htpasswd"}}
        token_server = self._cleanup.enter_context(Server(self._answer_token_request, self._authority))
        realm = f"{token_server.url}/token"
        return {
            "token": {"realm": realm, "service": _SERVICE, "issuer": _SERVICE, "rootcertbundle": "ca.pem"}
        }

    def _start(self) -> None:
        (self._folder / "ca.pem").write_text(self._authority.pem)
        (self._folder / "server.pem").write_text(self._authority.issue_server_pem())
        config = {
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": self.host, "tls": {"certificate": "server.pem", "key": "server.pem"}},
            "auth": self._configure_logins(),
        }
        write_yaml(self._folder / "config.yaml", config)
        argv = ["setpriv", "--pdeathsig", "KILL", str(_ensure_program(print)), "serve", "config.yaml"]
        with (self._folder / "registry.log").open("w") as log_file:
            process = subprocess.Popen(argv, cwd=self._folder, stdout=log_file, stderr=log_file)
        self._cleanup.callback(process.wait, 30)
        self._cleanup.callback(process.kill)

        def connect() -> None:
            try:
                self._session.get(f"https://{self.host}/v2/", timeout=10)
            except requests.ConnectionError as error:
                raise TransientError(f"The registry has not started. See {log_file.name}.") from error

        retry_until(Deadline(60), connect, longest_pause=0.2)

    def _issue_token(self, package: str, actions: list[str]) -> str:
        now = int(time.time())
        claims = {
            "iss": _SERVICE,
            "aud": _SERVICE,
            "nbf": now - 10,
            "exp": now + 300,
            "jti": uuid.uuid4().hex,
        }
        access = [{"type": "repository", "name": package, "actions": actions}]
        certificate = "".join(self._authority.pem.splitlines()[1:-1])
        signer = es256.ES256Signer.from_string(self._authority.key_pem)
        token = jwt.encode(signer, {**claims, "access": access}, {"x5c": [certificate]})  # type: ignore[no-untyped-call]
        return str(token.decode())

    def _answer_token_request(self, request: Request) -> Response:
        """Refuse a wrong login. Without any, issue a token that reads only what is public."""
        authorization = request.headers["Authorization"]
        if authorization not in (None, f"Basic {base64.b64encode(':'.join(LOGIN).encode()).decode()}"):
            return Response.json(401, {"errors": [{"code": "UNAUTHORIZED"}]})
        package = request.query.get("scope", "::").split(":")[1]
        may_read = authorization or package.startswith(f"{PUBLIC}/")
        return Response.json(200, {"token": self._issue_token(package, ["pull"] if may_read else [])})

    def _send(self, method: str, package: str, url: str, **options: Any) -> requests.Response:
        headers = options.pop("headers", {})
        if self._scheme == "basic":
            options["auth"] = LOGIN
        else:
            headers["Authorization"] = f"Bearer {self._issue_token(package, ['pull', 'push'])}"
        response = self._session.request(method, url, headers=headers, timeout=60, **options)
        response.raise_for_status()
        return response

    def _push_blob(self, package: str, media_type: str, data: bytes) -> dict[str, Any]:
        upload = self._send("POST", package, f"https://{self.host}/v2/{package}/blobs/uploads/")
        self._send("PUT", package, upload.headers["Location"], params={"digest": _digest(data)}, data=data)
        return {"mediaType": media_type, "digest": _digest(data), "size": len(data)}

    def _push(self, package: str, tag: str, layer: dict[str, Any], config_type: str, **fields: str) -> str:
        """Push a manifest with one layer, and return its digest."""
        config = self._push_blob(package, config_type, b"{}")
        manifest = {"schemaVersion": 2, "mediaType": _MANIFEST_TYPE, "config": config, "layers": [layer]}
        data = json.dumps(manifest | fields).encode()
        url = f"https://{self.host}/v2/{package}/manifests/{tag}"
        self._send("PUT", package, url, data=data, headers={"Content-Type": _MANIFEST_TYPE})
        return _digest(data)

    def _push_module(self, path: str, source: str, tag: str, files: Mapping[str, str]) -> dict[str, Any]:
        """Push a Terraform module or a chart, and return its entry in the index's ``manifest.json``."""
        package = f"{path}/{source}"
        kind, name = source.split("/")
        if kind == "k8s":
            media_type = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
            layer = self._push_blob(package, media_type, _pack_chart(name, files))
            digest = self._push(package, tag, layer, "application/vnd.cncf.helm.config.v1+json")
        else:
            layer = self._push_blob(package, "archive/zip", _zip(files))
            digest = self._push(
                package, tag, layer, _EMPTY_TYPE, artifactType="application/vnd.opentofu.modulepkg"
            )
        location = {"repository": f"{self.host}/{package}", "package": digest}
        return {"type": kind, "name": name, "tag": tag, "registries": {"lab": location}}

    def release(self, path: str, tag: str, files: Mapping[str, str]) -> str:
        """Publish each module of ``files`` and the index, below ``path``. Return the index's digest."""
        files_by_source: dict[str, dict[str, str]] = {}
        for file_path, text in files.items():
            if file_path.startswith("modules/"):
                _, kind, name, inner_path = file_path.split("/", 3)
                files_by_source.setdefault(f"{kind}/{name}", {})[inner_path] = text
        entries = [self._push_module(path, source, tag, texts) for source, texts in files_by_source.items()]
        index_files = {file_path: text for file_path, text in files.items() if "/charts/" not in file_path}
        index_files["manifest.json"] = json.dumps({"modules": entries})
        layer = self._push_blob(f"{path}/index", "application/zip", _zip(index_files))
        layer["annotations"] = {"org.opencontainers.image.title": "index.zip"}
        return self._push(f"{path}/index", tag, layer, _EMPTY_TYPE)
