"""The bucket's copies of the config and of each step's files."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config import definitions, loading
from saltext_estate.infralib.config.definitions import Definition
from saltext_estate.infralib.executors.base import Outputs
from saltext_estate.infralib.templating import goyaml

_SECRET_KEYS = ("password", "http_password", "key", "key_password", "token", "webhook_url", "client_secret")
_TAG = re.compile(r"\{\{[^{}]*-custom\.[^{}]*\}\}")


def sync(
    cloud: Cloud, folder: str, wanted: Mapping[str, bytes], edits: Edits, spared: tuple[str, ...] = ()
) -> None:
    """``wanted`` and ``spared`` are relative to ``folder``."""
    present = {key.removeprefix(folder): digest for key, digest in cloud.list_objects(folder).items()}
    for path, data in wanted.items():
        if present.get(path) != hashlib.md5(data, usedforsecurity=False).hexdigest():
            _put(cloud, folder + path, data, edits, is_new=path not in present)
    for path in present:
        if path not in wanted and not path.startswith(spared):
            if not edits.test:
                cloud.delete(folder + path)
            edits.do(folder + path, "stored", None)


def step(cloud: Cloud, name: str, given: Mapping[str, bytes], edits: Edits) -> None:
    """``name`` is the step's with the prefix. The base image keeps its cache beside the files."""
    wanted = {path: data for path, data in given.items() if not path.endswith(layout.NEVER_STORED)}
    sync(cloud, layout.step_folder(name), wanted, edits, (".terraform/",))


def outputs(cloud: Cloud, name: str) -> Outputs:
    try:
        return dict(json.loads(found.data)) if (found := cloud.get(layout.outputs_key(name))) else {}
    except (ValueError, TypeError):
        raise EstateError(f"{cloud.bucket}/{layout.outputs_key(name)} is damaged. Delete it.") from None


def _put(cloud: Cloud, key: str, data: bytes, edits: Edits, is_new: bool = False) -> None:
    """An encrypted object's tag is no MD5, so it is read to be sure."""
    old = None if is_new else cloud.get(key)
    if not old or old.data != data:
        edits.do(key, old and "stored", "replaced" if old else "stored", lambda: cloud.put(key, data))


def _without_secrets(value: Any, name: str, moved: dict[str, str], is_secret: bool = False) -> Any:
    """Each password moves to the secret store, and leaves a tag that the agent can read too."""
    if isinstance(value, dict):
        return {
            key: item
            if key in ("inputs", "provider")
            else _without_secrets(
                item, f"{name}-{key}", moved, is_secret or key in (*_SECRET_KEYS, "headers")
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _without_secrets(item, f"{name}-{number}", moved, is_secret) for number, item in enumerate(value)
        ]
    if not is_secret or value in (None, "") or secrets.is_sdb_address(value) or _TAG.fullmatch(str(value)):
        return value
    name = re.sub(r"[^\w/-]", "_", name, flags=re.ASCII)
    moved[name] = str(getattr(value, "text", value))
    return f"{{{{ .output-custom.{name} }}}}"


def upload(cloud: Cloud, given: Definition, edits: Edits) -> None:
    if given.is_stored:
        return
    moved: dict[str, str] = {}
    content = _without_secrets(loading.known(given.raw), layout.parameter_name(given.prefix, "config"), moved)
    for name, value in moved.items():
        if not (old := cloud.get_parameter(name)) or old.value != value:
            if not edits.test:
                cloud.put_secret(name, value)
            edits.do(name, old and secrets.MASK, secrets.MASK)
    for folder in layout.FOLDERS:
        own = {
            path.removeprefix(folder): data for path, data in given.files.items() if path.startswith(folder)
        }
        sync(cloud, folder, own, edits)
    _put(cloud, layout.CONFIG, goyaml.dump(content).encode(), edits)


def pull(cloud: Cloud, folder: Path, force: bool, edits: Edits) -> None:
    stored = definitions.stored_files(cloud)
    if strays := [ascii(key) for key in stored if not layout.is_contained(key)]:
        raise InputError(f"The bucket's key {strays[0]} would lead out of {folder}. Nothing was written.")
    differing = [
        key for key, data in stored.items() if (folder / key).exists() and (folder / key).read_bytes() != data
    ]
    if differing and not force:
        raise InputError(
            f"{folder / differing[0]} differs from the bucket's. To overwrite it, pass force=True."
        )
    for key, data in stored.items():
        if key in differing or not (folder / key).exists():
            if not edits.test:
                file_io.write_atomic(folder / key, data)
            edits.do(str(folder / key), "another" if key in differing else None, "the bucket's")
