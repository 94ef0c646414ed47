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


def _is_secret(shape):
    inner = [*shape.get("anyOf", ()), shape.get("items"), shape.get("additionalProperties")]
    inner += shape.get("patternProperties", {}).values()
    return shape.get("format") == "password" or any(_is_secret(one) for one in inner if isinstance(one, dict))


SECRET_FIELDS = {
    f"{model}.{name}"
    for model, shape in _SCHEMA["$defs"].items()
    for name, field in shape.get("properties", {}).items()
    if _is_secret(field)
}


def secrets_in(value, shape=_SCHEMA, field=""):
    """Each secret of a pillar, after the model's field that declares it."""
    if "$ref" in shape:
        field = shape["$ref"].rpartition("/")[2]
        shape = _SCHEMA["$defs"][field]
    if shape.get("format") == "password":
        yield field, value
    for choice in shape.get("anyOf", ()):
        yield from secrets_in(value, choice, field)
    if isinstance(value, list) and "items" in shape:
        for item in value:
            yield from secrets_in(item, shape["items"], field)
    for key, item in value.items() if isinstance(value, dict) else ():
        if (field, key) == ("Infralib", "accounts"):
            for account in item.values():
                yield from secrets_in(account, shape, field)
        elif key in shape.get("properties", ()):
            yield from secrets_in(item, shape["properties"][key], f"{field}.{key}")
        else:
            for inner in (shape.get("additionalProperties"), *shape.get("patternProperties", {}).values()):
                if isinstance(inner, dict):
                    yield from secrets_in(item, inner, field)


def _forms(secret):
    """In base64, a secret looks different at each of three offsets, and its ends mix with what is around."""
    plain = secret.encode()
    forms = {plain, quote(secret, safe="").encode()}
    for skipped in range(3):
        whole = plain[skipped:][: (len(plain) - skipped) // 3 * 3]
        forms |= {base64.b64encode(whole), base64.urlsafe_b64encode(whole)}
    return forms


def leaks(markers, places):
    """``markers`` maps a secret to its name, and ``places`` a name to its bytes."""
    forms = {form: name for secret, name in markers.items() for form in _forms(secret)}
    return sorted(
        f"{name} in {place}: {data[max(0, at - 200) : at + 60]!r}"
        for place, data in places.items()
        for form, name in forms.items()
        if (at := data.find(form)) >= 0
    )


@contextmanager
def command_lines():
    """Yields a set that gains the command line of each process, the hosts' too, as ``ps`` would show it."""
    seen, done = set(), threading.Event()

    def sample():
        old = set()
        for turn in itertools.count():
            # To spare the CPU, processes that were there at the last full turn wait for the next.
            pids = {name for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
            if turn % 25 == 0:
                old, due = pids, pids
            else:
                due = pids - old
            for pid in due:
                with suppress(OSError):
                    seen.add(Path(f"/proc/{pid}/cmdline").read_bytes())
            if done.wait(0.02):
                return

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield seen
    finally:
        done.set()
        sampler.join()
