"""Finds the secrets in a pillar by its models, and looks for them wherever they should not be."""

import base64
import itertools
import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tools.reference import Pillar

_SCHEMA = Pillar.model_json_schema()


def _is_secret(schema):
    children = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    children += schema.get("patternProperties", {}).values()
    return schema.get("format") == "password" or any(
        _is_secret(child) for child in children if isinstance(child, dict)
    )


SECRET_FIELDS = {
    f"{model}.{name}"
    for model, schema in _SCHEMA["$defs"].items()
    for name, field in schema.get("properties", {}).items()
    if _is_secret(field)
}


def secrets_in(value, schema=_SCHEMA, field=""):
    """Yield each secret in a pillar as the name of the model field that declares it, and its value."""
    if "$ref" in schema:
        field = schema["$ref"].rpartition("/")[2]
        schema = _SCHEMA["$defs"][field]
    if schema.get("format") == "password":
        yield field, value
    for choice in schema.get("anyOf", ()):
        yield from secrets_in(value, choice, field)
    if isinstance(value, list) and "items" in schema:
        for item in value:
            yield from secrets_in(item, schema["items"], field)
    for key, item in value.items() if isinstance(value, dict) else ():
        if (field, key) == ("Infralib", "accounts"):
            for account in item.values():
                yield from secrets_in(account, schema, field)
        elif key in schema.get("properties", ()):
            yield from secrets_in(item, schema["properties"][key], f"{field}.{key}")
        else:
            for child_schema in (
                schema.get("additionalProperties"),
                *schema.get("patternProperties", {}).values(),
            ):
                if isinstance(child_schema, dict):
                    yield from secrets_in(item, child_schema, field)


def _encoded_forms(secret):
    """
    Return the secret as plain, URL-quoted and base64 bytes.

    In base64 it looks different at each of three offsets, and its ends mix with the surrounding bytes.
    """
    plain = secret.encode()
    forms = {plain, quote(secret, safe="").encode()}
    for skipped in range(3):
        aligned = plain[skipped:][: (len(plain) - skipped) // 3 * 3]
        forms |= {base64.b64encode(aligned), base64.urlsafe_b64encode(aligned)}
    return forms


def find_leaks(markers, places):
    """
    Return a line with an excerpt for each secret that occurs in ``places``.

    ``markers`` maps a secret to its name, and ``places`` maps the name of a file or stream to its bytes.
    """
    forms = {form: name for secret, name in markers.items() for form in _encoded_forms(secret)}
    excerpts = []
    for place, data in places.items():
        for form, name in forms.items():
            offset = data.find(form)
            if offset >= 0:
                excerpts.append(f"{name} in {place}: {data[max(0, offset - 200) : offset + 60]!r}")
    return sorted(excerpts)


@contextmanager
def command_lines():
    """Yield a set that collects the command line of each process, on the test hosts too, like ``ps``."""
    sampled_lines = set()
    stop = threading.Event()

    def sample():
        old_pids = set()
        for scan_number in itertools.count():
            # To save CPU, every 25th scan reads all processes, and the others only those started since.
            pids = {name for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
            if scan_number % 25 == 0:
                old_pids = pids
                pids_to_read = pids
            else:
                pids_to_read = pids - old_pids
            for pid in pids_to_read:
                with suppress(OSError):
                    sampled_lines.add(Path(f"/proc/{pid}/cmdline").read_bytes())
            if stop.wait(0.02):
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield sampled_lines
    finally:
        stop.set()
        sampler.join()
