"""Downloads the agent's package from GitLab or Gitea. A file enters the cache only once it is verified."""

from __future__ import annotations

import io
import logging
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

log = logging.getLogger(__name__)

_MAX_PACKAGE_BYTES = 2**30
_MAX_CHECKSUM_FILE_BYTES = 2**20
_DEB_MAGIC = b"!<arch>\n"

# For each kind of registry: the pillar key of its token, the header, and what precedes the token there.
_TOKEN_HEADERS = {
    "gitlab": ("download_token", "DEPLOY-TOKEN", ""),
    "gitea": ("gitea_token", "Authorization", "token "),
}
_HINTS_BY_STATUS = {
    ("gitlab", 401): "It has no valid token: "
    "check that deployd:download_token is set, and not revoked or expired.",
    ("gitlab", 403): "The token lacks read_package_registry, or the project's package registry is off.",
    ("gitlab", 404): "There is no such version or file, or the token cannot see this project.",
    ("gitea", 401): "Check deployd:gitea_token. If this is GitLab, set deployd:registry to gitlab.",
    ("gitea", 403): "deployd:gitea_token may not read this repository.",
    ("gitea", 404): "There is no such release or file (does its tag start with v? set deployd:deb_url), "
    "or the repository is private and needs deployd:gitea_token.",
}


def _expand_url(template: str, placeholders: dict[str, str]) -> str:
    """Fill in each ``{name}`` of a URL template. Raise ValueError for an unknown name."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in placeholders:
            raise ValueError(f"{match[0]} is not one of {', '.join(f'{{{name}}}' for name in placeholders)}.")
        return placeholders[match[1]]

    return re.sub(r"\{(\w*)\}", look_up, template.strip())


def _url_placeholders(config: DeploydConfig, version: str, arch: str) -> dict[str, str]:
    base_url = (config.base_url or "").strip().rstrip("/")
    return {"base_url": base_url, "version": version, "package": config.package, "arch": arch}


def check_urls(config: DeploydConfig, diagnostics: Diagnostics) -> None:
    """Report the first of ``base_url``, ``deb_url`` and ``sha256_url`` that is not a usable URL."""
    uses_base_url = "{base_url}" in config.deb_url
    if uses_base_url and not config.base_url:
        diagnostics.error("pillar deployd:base_url", "this key is required, unless deb_url is a whole URL.")
        return
    placeholders = _url_placeholders(config, config.version, "all")
    templates = {
        "base_url": "{base_url}" if uses_base_url else None,
        "deb_url": config.deb_url,
        "sha256_url": config.sha256_url,
    }
    for key, template in templates.items():
        if not template:
            continue
        try:
            url = _expand_url(template, placeholders)
            placeholders[key] = http.validate_url(url, config.allow_http, "deployd:allow_http")
        except ValueError as error:
            diagnostics.error(f"pillar deployd:{key}", str(error))
            return


@dataclass
class PackageCache:
    """The verified ``.deb`` files in the minion's cache, which are downloaded when they are missing."""

    config: DeploydConfig
    cachedir: Path
    resolve_sdb: secrets.Resolver

    @cached_property
    def _arch(self) -> str:
        return dpkg.architecture()

    @property
    def _folder(self) -> Path:
        return self.cachedir / "estate" / "deployd" / "packages"

    def _cached_path(self, version: str) -> Path:
        return self._folder / f"{self.config.package}_{version}_{self._arch}.deb"

    def registry_version(self, debian_version: str) -> str:
        """
        Return the registry's name for a version that dpkg reports.

        The name may or may not include Debian's revision. Use the spelling that is in the cache, and
        otherwise spell it like the pinned version.
        """
        pinned_version = self.config.version
        if dpkg.is_same_release(debian_version, pinned_version):
            return pinned_version
        without_revision = dpkg.upstream_release(debian_version)
        with_revision = debian_version.rpartition(":")[2]
        if dpkg.upstream_release(pinned_version) == pinned_version:
            spellings = (without_revision, with_revision)
        else:
            spellings = (with_revision, without_revision)
        return next((name for name in spellings if self._cached_path(name).is_file()), spellings[0])

    def fetch(self, version: str) -> Path:
        """Return the path of this version's verified package, after downloading it if necessary."""
        path = self._cached_path(version)
        placeholders = _url_placeholders(self.config, version, self._arch)
        url = _expand_url(self.config.deb_url, placeholders)
        placeholders["deb_url"] = url
        pinned_checksum = self._pinned_checksum(version, url)
        if path.is_file() and pinned_checksum in (None, file_io.sha256_of_file(path)):
            log.debug("Using the cached package %s", path)
            return path
        registry = self.config.registry
        if registry == "auto":
            registry = "gitlab" if "/api/v4/" in urlsplit(url).path else "gitea"
        log.debug(
            "Downloading %s from %s; checksum in pillar: %s", path.name, registry, bool(pinned_checksum)
        )
        file_io.check_ca_file(self.config.registry_ca_file)
        downloader = http.Downloader(url, self._auth_headers(registry), self.config.registry_ca_file)
        try:
            checksum_url = _expand_url(self.config.sha256_url, placeholders)
            self._download_and_verify(downloader, url, version, pinned_checksum, checksum_url)
        except http.HttpStatusError as error:
            hint = _hint_for_status(error, registry, url)
            raise EstateError(f"{error} {hint} Nothing was cached.") from error
        except http.TlsError as error:
            hint = "If its CA is a private one, set deployd:registry_ca_file."
            raise EstateError(f"{error} {hint} Nothing was cached.") from error
        except EstateError as error:
            raise EstateError(f"{error} Nothing was cached.") from error
        return path

    def _pinned_checksum(self, version: str, url: str) -> str | None:
        """Return the checksum that pillar ``sha256`` has for this file, if any."""
        checksums = self.config.sha256 or {}
        keys = [_file_name(url), version]
        if version == self.config.version:
            keys.append("")  # the key of a single checksum, which is that of the pinned version
        return next((checksums[key] for key in keys if key in checksums), None)

    def _auth_headers(self, registry: str) -> dict[str, str]:
        key, header, prefix = _TOKEN_HEADERS[registry]
        token = validation.parse_argument(
            f"pillar deployd:{key}",
            lambda value: secrets.read_token(value, self.resolve_sdb),
            getattr(self.config, key),
        )
        return {header: prefix + token} if token else {}

    def _download_and_verify(
        self,
        downloader: http.Downloader,
        url: str,
        version: str,
        pinned_checksum: str | None,
        checksum_url: str,
    ) -> None:
        deadline = Deadline(self.config.timeouts.download)
        safe_url = http.redact_url(url)
        with file_io.open_atomic(self._cached_path(version)) as temporary_file:
            actual = downloader.download(url, temporary_file, _MAX_PACKAGE_BYTES, deadline)
            temporary_file.seek(0)
            first_bytes = temporary_file.read(512)
            if not first_bytes.startswith(_DEB_MAGIC):
                content = "a web page, such as a login page" if b"<" in first_bytes else "something else"
                raise EstateError(f"{safe_url} is not a package but {content}. Check the URL and the token.")
            expected = pinned_checksum or _download_checksum(
                downloader, checksum_url, _file_name(url), deadline
            )
            if actual != expected:
                source = "pillar deployd:sha256" if pinned_checksum else http.redact_url(checksum_url)
                raise EstateError(f"{safe_url} has the SHA-256 {actual}, but {source} says {expected}.")
            dpkg.check_deb_file(Path(temporary_file.name), safe_url, self.config.package, version, self._arch)

    def prune(self, keep_versions: Collection[str | None]) -> None:
        """Delete every cached package except those of ``keep_versions``."""
        keep_paths = {self._cached_path(version) for version in keep_versions if version}
        for path in set(self._folder.glob("*.deb")) - keep_paths:
            log.debug("Deleting the cached package %s", path)
            path.unlink(missing_ok=True)


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _download_checksum(downloader: http.Downloader, url: str, file_name: str, deadline: Deadline) -> str:
    """Return a file's published SHA-256. ``url`` has a bare checksum, or sha256sum's output for any files."""
    body = io.BytesIO()
    try:
        downloader.download(url, body, _MAX_CHECKSUM_FILE_BYTES, deadline)
    except http.HttpStatusError as error:
        if error.status != 404:
            raise
        raise EstateError(f"{error} Without a checksum nothing is installed: set deployd:sha256.") from error
    text = body.getvalue().decode("utf-8-sig", "ignore").replace("\0", "")  # PowerShell writes UTF-16
    entries = re.findall(r"(?im)^([0-9a-f]{64})(?:[ \t]+\*?(.*?))?\s*$", text)
    for checksum, listed_path in entries:
        if len(entries) == 1 or listed_path.rpartition("/")[2] == file_name:
            return str(checksum).lower()
    raise EstateError(f"{http.redact_url(url)} holds no SHA-256 for {file_name}. Set deployd:sha256.")


def _hint_for_status(error: http.HttpStatusError, registry: str, url: str) -> str:
    """Return the likely cause of an HTTP error in the download of ``url``, and what to do."""
    if error.status == 429:
        when = f"in {error.retry_after:.0f} s" if error.retry_after else "later"
        return f"The registry limits the rate of downloads: try again {when}, or use smaller batches."
    if http.origin(error.url) != http.origin(url):
        return "That is the storage to which the registry redirected, so the token is not at fault."
    return _HINTS_BY_STATUS.get((registry, error.status), "Check the registry.")
