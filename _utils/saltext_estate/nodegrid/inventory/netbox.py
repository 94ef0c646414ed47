"""Reads the devices that NetBox's filters select. A fault in one device's data fails that device alone."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pynetbox
import requests
import salt.utils.http
import salt.utils.sdb

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.net import http
from saltext_estate.core.waiting import Deadline, retry

from . import config_context, custom_fields
from .config import MAX_DEVICES, NetBox
from .model import ID_PATTERN, Inventory, InventoryDevice, merge_fragments

log = logging.getLogger(__name__)

_PAGE = 250
_LARGEST_PAGE = 64 * 2**20  # bytes
_SILENCE = 10.0  # seconds to connect


class _Shifted(Exception):
    """Devices came or went between two pages, so one may have been missed."""


class _Session(requests.Session):
    """pynetbox sets no timeout, and would follow redirects."""

    def __init__(self, ca_file: str | None, deadline: Deadline) -> None:
        super().__init__()
        self._trust, self._deadline = ca_file or salt.utils.http.get_ca_bundle({}) or True, deadline
        self.auth = lambda request: request  # keeps ~/.netrc out
        http.accept_private_ca(self, ca_file)

    def get(self, url: Any, **options: Any) -> requests.Response:
        if not (left := self._deadline.remaining):
            raise requests.Timeout
        response = super().get(
            url,
            **options,
            verify=self._trust,
            timeout=(min(left, _SILENCE), left),
            allow_redirects=False,
            stream=True,
        )
        body = bytearray()
        with response:
            for block in response.iter_content(2**16):
                body += block
                if len(body) > _LARGEST_PAGE:
                    raise ValueError(f"one answer is larger than {_LARGEST_PAGE // 2**20} MiB.")
        response._content = bytes(body)  # requests has no limit of its own, and pynetbox reads this
        if response.status_code != 200:
            raise pynetbox.RequestError(response)
        return response


def _pages(api: Any, netbox: NetBox) -> list[dict[str, Any]]:
    """By offset: behind a proxy, NetBox's own link to the next page can lead to plain HTTP."""
    query = {
        **netbox.filters,
        "ordering": "id",
        **({} if netbox.config_context else {"exclude": "config_context"}),
    }
    found, counts = list[dict[str, Any]](), set[int]()
    while True:
        page = api.dcim.devices.filter(**query, limit=_PAGE, offset=len(found))
        records = [dict(record) for record in page]
        counts.add(total := len(page))
        if total > MAX_DEVICES:
            raise ValueError(f"the filters select {total:,} devices, and the limit is {MAX_DEVICES:,}.")
        found += records
        if not records or len(found) >= total:
            break
    if counts != {len({record["id"] for record in found})}:
        raise _Shifted
    return found


def _refusal(response: requests.Response, netbox: NetBox) -> str:
    """Never the server's own text, which may repeat a header."""
    status = response.status_code
    if status in (401, 403):
        return f"answered {status}. Check that the token is valid and may view devices."
    if status == 400:
        with suppress(ValueError, TypeError):
            if wrong := [name for name in netbox.filters if name in response.json()]:
                return f"does not know the value of the filter {', '.join(wrong)}. Use its slug."
    hint = " Check url: redirects are not followed." if status // 100 == 3 else ""
    return f"answered {status}.{hint}"


def _fetch(netbox: NetBox, opts: Mapping[str, Any]) -> list[dict[str, Any]]:
    def resolve(address: str) -> Any:
        return salt.utils.sdb.sdb_get(address, {**opts, "pillar": {}})

    url = validation.parse_argument(
        "ext_pillar nodegrid: netbox:url",
        lambda given: http.validate_url(given, netbox.allow_http, "allow_http"),
        netbox.url.rstrip("/").removesuffix("/api"),
    )
    token = validation.parse_argument(
        "ext_pillar nodegrid: netbox:token", lambda given: secrets.read_token(given, resolve), netbox.token
    )
    file_io.check_ca_file(netbox.ca_file)
    api, deadline = pynetbox.api(url, token=token), Deadline(netbox.timeout)
    try:
        with _Session(netbox.ca_file, deadline) as api.http_session:
            return retry(lambda: _pages(api, netbox), _Shifted, deadline)
    except pynetbox.RequestError as err:
        problem = _refusal(err.req, netbox)
    except requests.exceptions.SSLError as err:
        problem = f"TLS failed: {http.root_cause(err)}. A private CA goes in ca_file."
    except requests.Timeout:
        problem = f"did not answer in time (timeout: {netbox.timeout:g})."
    except requests.RequestException as err:
        problem = f"cannot be reached: {http.root_cause(err)}."
    except OSError:
        problem = f"the CA file {netbox.ca_file} cannot be read."
    except _Shifted:
        problem = "its devices kept changing while they were listed."
    except (pynetbox.ContentError, AttributeError, LookupError, TypeError):
        problem = "did not answer with a list of devices. Is this the right URL?"
    except ValueError as err:
        problem = str(err)
    raise InputError(f"NetBox {http.redact_url(url)}: {problem}")


def _device(record: dict[str, Any], netbox: NetBox, inventory: Inventory) -> InventoryDevice:
    where = f"NetBox device {record['id']} ({record['name']})"
    # Before NetBox 3.6 the role was device_role.
    labels = [record.get("site"), record.get("role") or record.get("device_role")]
    labels += sorted(record.get("tags") or (), key=lambda tag: tag["slug"])
    groups = [label["slug"] for label in labels if label and label["slug"] in inventory.groups]
    context = (record.get("config_context") if netbox.config_context else None) or {}
    try:
        own = config_context.extract_pillar(context)
        if address := record.get(netbox.address):
            own = merge_fragments([{"proxy": {"host": address["address"].partition("/")[0]}}, own])
        elif "host" not in own.get("proxy", {}):
            raise ValueError(f"it has no {netbox.address}.")
        inventory.check_address(device := InventoryDevice(where, groups, own))
    except ValueError as err:
        return InventoryDevice(where, [], {}, str(err))
    return device


def read_devices(netbox: NetBox, opts: Mapping[str, Any], inventory: Inventory) -> None:
    for record in _fetch(netbox, opts):
        if not custom_fields.matches_filters(record, netbox.filters):
            continue
        if not ID_PATTERN.fullmatch(name := record.get("name") or ""):
            log.warning("NetBox device %s is left out, because its name cannot be an id", record["id"])
            continue
        device = _device(record, netbox, inventory)
        if other := inventory.devices.get(name):
            device = device._replace(fault=f"{other.where} has the same name. Rename one.")
        inventory.devices[name] = device
