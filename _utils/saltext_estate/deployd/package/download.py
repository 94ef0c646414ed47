"""Fetches a package from GitLab or Gitea. Only a verified file ever has its name in the cache."""

from __future__ import annotations

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import http
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import DeploydConfig

from . import dpkg

_LARGEST = 2**30
_DEB_MAGIC = b"!<arch>\n"

_HINTS = {
    ("gitlab", 401): "It has no valid token: "
    "check that deployd:download_token is set, and not revoked or expired.",
    ("gitlab", 403): "The token lacks read_package_registry, or the project's package registry is off.",
    ("gitlab", 404): "There is no such version or file, or the token cannot see this project.",
    ("gitea", 401): "Check deployd:gitea_token. If this is GitLab, set deployd:registry to gitlab.",
    ("gitea", 403): "deployd:gitea_token may not read this repository.",
    ("gitea", 404): "There is no such release or file (does its tag start with v? set deployd:deb_url), "
    "or the repository is private and needs deployd:gitea_token.",
}


def _fill(template: str, values: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise ValueError(f"{match[0]} is not one of {', '.join(f'{{{name}}}' for name in values)}.")
        return values[match[1]]

    return re.sub(r"\{(\w*)\}", value, template.strip())


def _values(wanted: DeploydConfig, version: str, arch: str) -> dict[str, str]:
    base_url = (wanted.base_url or "").strip().rstrip("/")
    return {"base_url": base_url, "version": version, "package": wanted.package, "arch": arch}


def check_addresses(wanted: DeploydConfig, findings: Diagnostics) -> None:
    if not wanted.base_url and "{base_url}" in wanted.deb_url:
        findings.error("pillar deployd:base_url", "this key is required, unless deb_url is a whole URL.")
        return
    values = _values(wanted, wanted.version, "all")
    templates = {"base_url": "{base_url}" if "{base_url}" in wanted.deb_url else None}
    for key, template in (templates | {"deb_url": wanted.deb_url, "sha256_url": wanted.sha256_url}).items():
        try:
            if template:
                values[key] = http.validate_url(
                    _fill(template, values), wanted.allow_http, "deployd:allow_http"
                )
        except ValueError as err:
            findings.error(f"pillar deployd:{key}", str(err))
            return


@dataclass
class Packages:
    wanted: DeploydConfig
    cachedir: Path
    resolve: secrets.Resolver

    @cached_property
    def _arch(self) -> str:
        return dpkg.architecture()

    @property
    def _folder(self) -> Path:
        return self.cachedir / "estate" / "deployd" / "packages"

    def _path(self, version: str) -> Path:
        return self._folder / f"{self.wanted.package}_{version}_{self._arch}.deb"

    def release_of(self, installed: str) -> str:
        """The registry's name for dpkg's version: the one it was fetched by, or one spelt like the pin."""
        pin, short, full = self.wanted.version, dpkg.release(installed), installed.rpartition(":")[2]
        if dpkg.same(installed, pin):
            return pin
        names = (short, full) if dpkg.release(pin) == pin else (full, short)
        return next((name for name in names if self._path(name).is_file()), names[0])

    def fetch(self, version: str) -> Path:
        path, values = self._path(version), _values(self.wanted, version, self._arch)
        url = values["deb_url"] = _fill(self.wanted.deb_url, values)
        pinned = self._pinned(version, url)
        if path.is_file() and pinned in (None, file_io.sha256_of_file(path)):
            return path
        kind = self.wanted.registry
        if kind == "auto":
            kind = "gitlab" if "/api/v4/" in urlsplit(url).path else "gitea"
        file_io.check_ca_file(self.wanted.registry_ca_file)
        client = http.Downloader(url, self._credentials(kind), self.wanted.registry_ca_file)
        try:
            self._download(client, url, version, pinned, _fill(self.wanted.sha256_url, values))
        except http.HttpStatusError as err:
            raise EstateError(f"{err} {_hint(err, kind, url)} Nothing was cached.") from None
        except http.TlsError as err:
            hint = "If its CA is a private one, set deployd:registry_ca_file."
            raise EstateError(f"{err} {hint} Nothing was cached.") from None
        except EstateError as err:
            raise EstateError(f"{err} Nothing was cached.") from None
        return path

    def _pinned(self, version: str, url: str) -> str | None:
        known = self.wanted.sha256 or {}
        keys = [_file_name(url), version]
        if version == self.wanted.version:
            keys.append("")  # a checksum that stands alone
        return next((known[key] for key in keys if key in known), None)

    def _credentials(self, kind: str) -> dict[str, str]:
        key, header, prefix = (
            ("download_token", "DEPLOY-TOKEN", "")
            if kind == "gitlab"
            else ("gitea_token", "Authorization", "token ")
        )
        given = getattr(self.wanted, key)
        token = validation.parse_argument(
            f"pillar deployd:{key}", lambda one: secrets.read_token(one, self.resolve), given
        )
        return {header: prefix + token} if token else {}

    def _download(
        self, client: http.Downloader, url: str, version: str, pinned: str | None, sums: str
    ) -> None:
        deadline = Deadline(self.wanted.timeouts.download)
        with file_io.open_atomic(self._path(version)) as draft:
            found = client.download(url, draft, _LARGEST, deadline)
            draft.seek(0)
            if (start := draft.read(512))[: len(_DEB_MAGIC)] != _DEB_MAGIC:
                what = "a web page, such as a login page" if b"<" in start else "something else"
                raise EstateError(
                    f"{http.redact_url(url)} is not a package but {what}. Check the URL and the token."
                )
            expected = pinned or _published(client, sums, _file_name(url), deadline)
            if found != expected:
                source = "pillar deployd:sha256" if pinned else http.redact_url(sums)
                raise EstateError(
                    f"{http.redact_url(url)} has the SHA-256 {found}, but {source} says {expected}."
                )
            dpkg.check_file(Path(draft.name), http.redact_url(url), self.wanted.package, version, self._arch)

    def prune(self, keep: Collection[str | None]) -> None:
        for path in set(self._folder.glob("*.deb")) - {self._path(version) for version in keep if version}:
            path.unlink(missing_ok=True)


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _published(client: http.Downloader, url: str, name: str, deadline: Deadline) -> str:
    """From a bare checksum, or from the output of sha256sum for one file or many."""
    body = io.BytesIO()
    try:
        client.download(url, body, 2**20, deadline)
    except http.HttpStatusError as err:
        if err.status != 404:
            raise
        raise EstateError(f"{err} Without a checksum nothing is installed: set deployd:sha256.") from None
    text = body.getvalue().decode("utf-8-sig", "ignore").replace("\0", "")  # PowerShell writes UTF-16
    lines = re.findall(r"(?im)^([0-9a-f]{64})(?:[ \t]+\*?(.*?))?\s*$", text)
    for checksum, file in lines:
        if len(lines) == 1 or file.rpartition("/")[2] == name:
            return str(checksum).lower()
    raise EstateError(f"{http.redact_url(url)} holds no SHA-256 for {name}. Set deployd:sha256.")


def _hint(err: http.HttpStatusError, kind: str, url: str) -> str:
    if err.status == 429:
        asked = f"in {err.retry_after:.0f} s" if err.retry_after else "later"
        return f"The registry limits the rate of downloads: try again {asked}, or use smaller batches."
    if http.origin(err.url) != http.origin(url):
        return "That is the storage to which the registry redirected, so the token is not at fault."
    return _HINTS.get((kind, err.status), "Check the registry.")
