"""Keeps the bucket's copies of the config and of each step's rendered files up to date."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.resource_changes import CloudResource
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
_CACHE_FOLDER = ".terraform/"
PARAMETER_TAG = re.compile(r"\{\{[^{}]*-custom\.[^{}]*\}\}")


class FileDifference(NamedTuple):
    """An object in the bucket that must be written or deleted."""

    key: str
    data: bytes | None  # None to delete it
    stored_digest: str | None  # None if it does not exist

    @property
    def sides(self) -> tuple[str | None, str | None]:
        """The words that stand for its old and new content."""
        if self.stored_digest is None:
            return None, "stored"
        return "stored", None if self.data is None else "replaced"

    def write(self, cloud: Cloud) -> None:
        """Make the bucket match."""
        if self.data is None:
            cloud.delete(self.key)
        else:
            cloud.put(self.key, self.data)


def _compare_object(cloud: Cloud, key: str, data: bytes) -> Iterator[FileDifference]:
    """Compare by content, since an encrypted object's ETag is not its MD5."""
    stored = cloud.get(key)
    if not stored or stored.data != data:
        yield FileDifference(key, data, stored.version if stored else None)


def _compare_folder(
    cloud: Cloud, folder: str, files: Mapping[str, bytes], keep: tuple[str, ...] = ()
) -> Iterator[FileDifference]:
    """Yield what makes a folder hold exactly ``files``, apart from paths that start with one of ``keep``."""
    stored_digests = {key.removeprefix(folder): digest for key, digest in cloud.list_objects(folder).items()}
    log.debug("Comparing %d files with %d in the bucket's %s", len(files), len(stored_digests), folder)
    for path, data in files.items():
        if path not in stored_digests:
            yield FileDifference(folder + path, data, None)
        elif stored_digests[path] != hashlib.md5(data, usedforsecurity=False).hexdigest():
            yield from _compare_object(cloud, folder + path, data)
    for path, digest in stored_digests.items():
        if path not in files and not path.startswith(keep):
            yield FileDifference(folder + path, None, digest)


def compare_step_files(
    cloud: Cloud, prefixed_step: str, files: Mapping[str, bytes]
) -> Iterator[FileDifference]:
    """Compare a step's rendered files. ``.terraform/`` is kept, since the base image has its cache there."""
    uploaded_files = {
        path: data for path, data in files.items() if not path.endswith(layout.NEVER_UPLOADED_SUFFIX)
    }
    return _compare_folder(cloud, layout.step_folder(prefixed_step), uploaded_files, keep=(_CACHE_FOLDER,))


def upload_step_files(cloud: Cloud, prefixed_step: str, files: Mapping[str, bytes]) -> None:
    """Sync a step's rendered files. They belong to the step's changes, and are not recorded by themselves."""
    for difference in compare_step_files(cloud, prefixed_step, files):
        difference.write(cloud)


def download_step_files(cloud: Cloud, prefixed_step: str) -> dict[str, bytes]:
    """Return the files that a step was last applied with, by path in its folder."""
    folder = layout.step_folder(prefixed_step)
    paths = [key.removeprefix(folder) for key in cloud.list_objects(folder)]
    objects = {
        path: cloud.get(folder + path)
        for path in paths
        if layout.is_contained(path) and not path.startswith(_CACHE_FOLDER)
    }
    return {path: stored.data for path, stored in objects.items() if stored}


def delete_step_files(cloud: Cloud, prefixed_step: str) -> None:
    """Delete a step's whole folder."""
    for key in cloud.list_objects(layout.step_folder(prefixed_step)):
        cloud.delete(key)


def _write_config_file(cloud: Cloud, difference: FileDifference, recorder: Recorder) -> None:
    file = CloudResource(recorder, "file", difference.key, difference.key)
    write = partial(difference.write, cloud)
    if difference.data is None:
        file.delete(write, "stored", identity=difference.stored_digest)
        return
    action = Action.CREATE if difference.stored_digest is None else Action.UPDATE
    recorder.apply(file.describe(action, *difference.sides, desired={"content": difference.data}), write)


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
        or PARAMETER_TAG.fullmatch(str(value))
    ):
        return value
    parameter_name = re.sub(r"[^\w/-]", "_", parameter_name, flags=re.ASCII)
    extracted[parameter_name] = str(goyaml.as_written(value))
    return f"{{{{ .output-custom.{parameter_name} }}}}"


def _split_config(definition: Definition) -> tuple[Any, dict[str, str]]:
    """Return the config to store, and its passwords by parameter name."""
    passwords: dict[str, str] = {}
    name_prefix = layout.parameter_name(definition.prefix, "config")
    return _extract_secrets(loading.drop_unknown_keys(definition.raw), name_prefix, passwords), passwords


def list_password_names(definition: Definition) -> list[str]:
    """Return the names of the parameters that ``upload_config`` stores."""
    return [] if definition.is_from_bucket else list(_split_config(definition)[1])


def upload_config(cloud: Cloud, definition: Definition, recorder: Recorder) -> None:
    """Store a config and its files in the bucket, and its passwords in the cloud's secret store."""
    if definition.is_from_bucket:
        return
    content, passwords = _split_config(definition)
    for name, password in passwords.items():
        old = cloud.get_parameter(name)
        if not old or old.value != password:
            write = partial(cloud.put_secret, name, password)
            CloudResource(recorder, "parameter", name, name).store_secret(write, bool(old), password)
    for folder in layout.CONFIG_FOLDERS:
        files = {
            path.removeprefix(folder): data
            for path, data in definition.files.items()
            if path.startswith(folder)
        }
        for difference in _compare_folder(cloud, folder, files):
            _write_config_file(cloud, difference, recorder)
    for difference in _compare_object(cloud, layout.CONFIG_FILE, goyaml.dump(content).encode()):
        _write_config_file(cloud, difference, recorder)


def read_update_cron(cloud: Cloud) -> str | None:
    """Return the ``update_cron`` of the bucket's config, if there is one."""
    stored = cloud.get(layout.CONFIG_FILE)
    name = f"{cloud.bucket}/{layout.CONFIG_FILE}"
    return (
        loading.get_update_cron(goyaml.parse(file_io.decode_text(stored.data, name), name))
        if stored
        else None
    )


def download_config(cloud: Cloud) -> dict[str, bytes]:
    """Return the bucket's ``config.yaml`` and the files beside it, by key."""
    file_keys = [key for folder in layout.CONFIG_FOLDERS for key in cloud.list_objects(folder)]
    definitions.check_file_count(file_keys, f"The bucket {cloud.bucket}")
    files = {}
    total_bytes = 0
    for key in [layout.CONFIG_FILE, *file_keys]:
        stored = None if key.endswith("/") else cloud.get(key)  # a console makes such a key for a folder
        if stored:
            files[key] = stored.data
            total_bytes += len(stored.data)
            definitions.check_total_size(total_bytes, f"{cloud.bucket}/{key}")
    if layout.CONFIG_FILE not in files:
        raise InputError(f"The bucket {cloud.bucket} has no {layout.CONFIG_FILE}. Give pillar a config.")
    return files


def pull_config(cloud: Cloud, folder: Path, force: bool, recorder: Recorder) -> None:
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
        path = folder / key
        file = CloudResource(recorder, "file", str(path), str(path))
        write = partial(file_io.write_atomic, path, data)
        if key in differing_keys:
            file.update(write, "another", "the bucket's")
        elif not path.exists():
            file.create(write, new="the bucket's")
