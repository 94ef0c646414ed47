"""
Reads an OCI source's files at any release.

The tags of its package ``index`` are the releases. Each has a zip file with every module, but without the
charts that a module depends on. Terraform and Argo CD fetch each module from a package of its own.
"""

from __future__ import annotations

import io
import json
import re
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from saltext_estate.core import hashing
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.infralib import layout
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import OCI_SCHEME, Source
from saltext_estate.infralib.config.versions import Version

from .repositories import MAX_BYTES, Repository

if TYPE_CHECKING:
    from .oci_client import Manifest, OciClient

_INDEX = "index"
_DIGESTS_FILE = "manifest.json"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_TAG = re.compile(r"\w[\w.-]*", re.ASCII)
_TITLE_ANNOTATION = "org.opencontainers.image.title"
_CHART_TYPE = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


def to_tag(ref: str) -> str:
    """Return a release's tag in a registry. Unlike in ``state.yaml``, it has no ``v``."""
    return ref.removeprefix("v") if versions.parse(ref) else ref


class OciRepository(Repository):
    """An OCI source. Each job looks a tag up once, and the zip files are kept in ``cache_folder``."""

    def __init__(self, source: Source, cache_folder: Path, client: OciClient) -> None:
        super().__init__(source)
        self._cache_folder = cache_folder
        self._client = client
        self._get_index = cache(self._read_index)
        self._contents: dict[str, bytes] = {}  # by digest

    @cached_property
    def releases(self) -> list[Version]:
        """The tags that are versions, oldest first."""
        tags = self._client.list_tags(_INDEX)
        return sorted(set(filter(None, (versions.parse(f"v{tag}") for tag in tags))))

    def _read_index(self, tag: str) -> Manifest:
        if not (_TAG.fullmatch(tag) or _DIGEST.fullmatch(tag)):
            raise InputError(f"{self.source.url}: {tag} is neither a tag nor a digest.")
        return self._client.read_manifest(_INDEX, tag)

    def get_revision(self, ref: str) -> str:
        """Return the digest that ``ref`` named when this job first looked it up."""
        return self._get_index(to_tag(ref)).digest

    def _read_zip(self, ref: str) -> bytes:
        for layer in self._get_index(to_tag(ref)).layers:
            title = str(get_nested(layer, "annotations", _TITLE_ANNOTATION))
            if title.endswith(".zip") and _DIGEST.fullmatch(str(layer.get("digest"))):
                checksum = layer["digest"].partition(":")[2]
                path = self._cache_folder / f"{checksum}.zip"
                if not path.exists() or file_io.sha256_of_file(path) != checksum:
                    file_io.write_atomic(path, self._client.read_layer(_INDEX, layer, MAX_BYTES))
                return path.read_bytes()
        raise InputError(f"{self.source.url}/{_INDEX} has no zip file at {ref}.")

    def _list_files(self, ref: str) -> dict[str, str]:
        digests = {}
        try:
            with zipfile.ZipFile(io.BytesIO(self._read_zip(ref))) as archive:
                members = [member for member in archive.infolist() if layout.is_contained(member.filename)]
                self._check_size(ref, [member.file_size for member in members])
                for member in members:
                    data = archive.read(member)
                    digests[member.filename] = hashing.sha256_hex(data)
                    self._contents.setdefault(digests[member.filename], data)
        except zipfile.BadZipFile as error:
            raise EstateError(f"{self.source.url}/{_INDEX} has a damaged zip file at {ref}.") from error
        return digests

    def _read_files(self, paths: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
        return {path: self._contents[digests[path]] for path in paths}

    def _find_package(self, module_source: str, ref: str) -> tuple[str, str]:
        """Return the tag and the digest that the index has for a module in this registry."""
        location = self.describe_path(ref, _DIGESTS_FILE)
        try:
            for module in json.loads(self.read_text(ref, _DIGESTS_FILE) or "")["modules"]:
                if f"{module['type']}/{module['name']}" != module_source:
                    continue
                for package in module["registries"].values():
                    host = package["repository"].removeprefix(OCI_SCHEME).partition("/")[0]
                    if host == self._client.host and _DIGEST.fullmatch(package["package"]):
                        return module["tag"], package["package"]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{location} is missing or damaged.") from error
        raise InputError(f"{location} has no digest of {module_source} for {self._client.host}.")

    def get_chart_version(self, module_source: str, ref: str) -> str:
        """Return the tag of a module's chart. Argo CD cannot fetch one by its digest."""
        return self._find_package(f"k8s/{module_source}", ref)[0] if _DIGEST.fullmatch(ref) else to_tag(ref)

    def format_module_address(self, url: str, module_source: str, ref: str) -> str:
        """Return the module's own package, by its tag or by its digest."""
        if self.source.use_oci_digests or _DIGEST.fullmatch(ref):
            return f"{url.rstrip('/')}/{module_source}?digest={self._find_package(module_source, ref)[1]}"
        return f"{url.rstrip('/')}/{module_source}?tag={to_tag(ref)}"

    def read_chart(self, ref: str, folder: str) -> dict[str, bytes]:
        """Return every file of a module's own package, which has the charts that it depends on."""
        package = folder.removeprefix("modules/")
        manifest = self._client.read_manifest(
            package, self.get_chart_version(package.removeprefix("k8s/"), ref)
        )
        layer = next((layer for layer in manifest.layers if layer.get("mediaType") == _CHART_TYPE), None)
        if not layer:
            raise InputError(f"{self.source.url}/{package} is no Helm chart at {ref}.")
        try:
            with tarfile.open(
                fileobj=io.BytesIO(self._client.read_layer(package, layer, MAX_BYTES))
            ) as archive:
                members = [
                    member for member in archive if member.isfile() and layout.is_contained(member.name)
                ]
                self._check_size(ref, [member.size for member in members])
                files = {member.name.partition("/")[2]: archive.extractfile(member) for member in members}
                return {path: file.read() for path, file in files.items() if path and file}
        except (tarfile.TarError, EOFError) as error:
            raise EstateError(f"{self.source.url}/{package} has a damaged chart at {ref}.") from error
