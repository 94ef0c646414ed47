"""Keeps the bucket's copies of the config and of each step's rendered files up to date."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config import definitions, loading
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.templating import goyaml

log = logging.getLogger(__name__)

_SECRET_KEYS = (
    "password",
    "http_password",
    "key",
    "key_password",
    "token",
    "webhook_url",
    "client_secret",
    "headers",
)
_PARAMETER_TAG = re.compile(r"\{\{[^{}]*-custom\.[^{}]*\}\}")


def sync_folder(
    cloud: Cloud, folder: str, files: Mapping[str, bytes], edits: Edits, keep: tuple[str, ...] = ()
) -> None:
    """Make a bucket folder hold exactly ``files``, apart from the paths that start with one of ``keep``."""
    stored_digests = {key.removeprefix(folder): digest for key, digest in cloud.list_objects(folder).items()}
    log.debug("Comparing %d files with %d in the bucket's %s", len(files), len(stored_digests), folder)
    for path, data in files.items():
        if stored_digests.get(path) != hashlib.md5(data, usedforsecurity=False).hexdigest():
            _put_if_changed(cloud, folder + path, data, edits, is_new=path not in stored_digests)
    for path in stored_digests:
        if path not in files and not path.startswith(keep):
            if not edits.test:
                cloud.delete(folder + path)
            edits.do(folder + path, "stored", None)


def upload_step_files(cloud: Cloud, prefixed_step: str, files: Mapping[str, bytes], edits: Edits) -> None:
    """Sync a step's rendered files. ``.terraform/`` is kept, since the base image has its cache there."""
    uploaded_files = {
        path: data for path, data in files.items() if not path.endswith(layout.NEVER_UPLOADED_SUFFIX)
    }
    sync_folder(cloud, layout.step_folder(prefixed_step), uploaded_files, edits, keep=(".terraform/",))


def _put_if_changed(cloud: Cloud, key: str, data: bytes, edits: Edits, is_new: bool = False) -> None:
    """Write an object if its content differs. An encrypted object's ETag is not its MD5, so it is read."""
    old = None if is_new else cloud.get(key)
    if not old or old.data != data:
        edits.do(key, old and "stored", "replaced" if old else "stored", lambda: cloud.put(key, data))


def _extract_secrets(
    value: Any, parameter_name: str, extracted: dict[str, str], is_secret: bool = False
) -> Any:
    """Move each password to ``extracted``, by parameter name. Leave a tag that the agent can read too."""
    if isinstance(value, dict):
        return {
            key: item
            if key in ("inputs", "provider")
            else _extract_secrets(
                item, f"{parameter_name}-{key}", extracted, is_secret or key in _SECRET_KEYS
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _extract_secrets(item, f"{parameter_name}-{index}", extracted, is_secret)
            for index, item in enumerate(value)
        ]
    if (
        not is_secret
        or value in (None, "")
        or secrets.is_sdb_address(value)
        or _PARAMETER_TAG.fullmatch(str(value))
    ):
        return value
    parameter_name = re.sub(r"[^\w/-]", "_", parameter_name, flags=re.ASCII)
    extracted[parameter_name] = str(goyaml.as_written(value))
    return f"{{{{ .output-custom.{parameter_name} }}}}"


def upload_config(cloud: Cloud, definition: Definition, edits: Edits) -> None:
    """Store a config and its files in the bucket, and its passwords in the cloud's secret store."""
    if definition.is_from_bucket:
        return
    passwords: dict[str, str] = {}
    name_prefix = layout.parameter_name(definition.prefix, "config")
    content = _extract_secrets(loading.drop_unknown_keys(definition.raw), name_prefix, passwords)
    for name, password in passwords.items():
        old = cloud.get_parameter(name)
        if not old or old.value != password:
            if not edits.test:
                cloud.put_secret(name, password)
            edits.do(name, old and secrets.MASK, secrets.MASK)
    for folder in layout.CONFIG_FOLDERS:
        files = {
            path.removeprefix(folder): data
            for path, data in definition.files.items()
            if path.startswith(folder)
        }
        sync_folder(cloud, folder, files, edits)
    _put_if_changed(cloud, layout.CONFIG_FILE, goyaml.dump(content).encode(), edits)


def download_config(cloud: Cloud) -> dict[str, bytes]:
    """Return the bucket's ``config.yaml`` and the files beside it, by key."""
    file_keys = [key for folder in layout.CONFIG_FOLDERS for key in cloud.list_objects(folder)]
    definitions.check_file_count(file_keys, f"The bucket {cloud.bucket}")
    # A cloud's console creates a key that ends in a slash to stand for a folder.
    objects = {key: cloud.get(key) for key in [layout.CONFIG_FILE, *file_keys] if not key.endswith("/")}
    files = {key: stored.data for key, stored in objects.items() if stored}
    if layout.CONFIG_FILE not in files:
        raise InputError(f"The bucket {cloud.bucket} has no {layout.CONFIG_FILE}. Give pillar a config.")
    return files


def pull_config(cloud: Cloud, folder: Path, force: bool, edits: Edits) -> None:
    """Write the bucket's config and its files into a local folder. Only ``force`` overwrites a file."""
    files = download_config(cloud)
    for key in files:
        if not layout.is_contained(key):
            raise InputError(f"The bucket's key {key!a} would lead out of {folder}. Nothing was written.")
    differing_keys = [
        key for key, data in files.items() if (folder / key).exists() and (folder / key).read_bytes() != data
    ]
    if differing_keys and not force:
        raise InputError(
            f"{folder / differing_keys[0]} differs from the bucket's. To overwrite it, pass force=True."
        )
    for key, data in files.items():
        if key in differing_keys or not (folder / key).exists():
            if not edits.test:
                file_io.write_atomic(folder / key, data)
            edits.do(str(folder / key), "another" if key in differing_keys else None, "the bucket's")
