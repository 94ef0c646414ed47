"""
Read the devices that the NetBox filters select. An error in one device's data fails only that device.

This module needs pynetbox, so it is imported only when it is used.
"""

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
from saltext_estate.core.errors import DeadlineError, InputError, TransientError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.net import http
from saltext_estate.core.waiting import Deadline, retry_until

from . import config_context, custom_fields
from .config import MAX_DEVICES, NetBox
from .model import ID_PATTERN, Inventory, InventoryDevice, merge_fragments

log = logging.getLogger(__name__)

_PAGE_SIZE = 250
_MAX_RESPONSE_BYTES = 64 * 2**20
_CONNECT_SECONDS = 10.0


class _Session(requests.Session):
    """A session for pynetbox, which by itself sets no timeout or size limit, and follows redirects."""

    def __init__(self, ca_file: str | None, deadline: Deadline) -> None:
        super().__init__()
        self._ca_bundle = ca_file or salt.utils.http.get_ca_bundle({}) or True
        self._deadline = deadline
        self.auth = lambda request: request  # stops requests from using ~/.netrc
        http.accept_private_ca(self, ca_file)

    def get(self, url: Any, **options: Any) -> requests.Response:
        remaining_seconds = self._deadline.remaining
        if not remaining_seconds:
            raise requests.Timeout
        response = super().get(
            url,
            **options,
            verify=self._ca_bundle,
            timeout=(min(remaining_seconds, _CONNECT_SECONDS), remaining_seconds),
            allow_redirects=False,
            stream=True,
        )
        log.debug("GET %s: status %d", http.redact_url(url), response.status_code)
        body = bytearray()
        with response:
            for block in response.iter_content(2**16):
                body += block
                if len(body) > _MAX_RESPONSE_BYTES:
                    raise ValueError(f"one answer is larger than {_MAX_RESPONSE_BYTES // 2**20} MiB.")
        response._content = bytes(body)  # the stream is used up, and pynetbox reads the body from here
        if response.status_code != 200:
            raise pynetbox.RequestError(response)
        return response


def _rejected_filters(response: requests.Response, config: NetBox) -> list[str]:
    """Return the names of the filters whose values NetBox has refused in this response."""
    if response.status_code == 400:
        with suppress(ValueError, TypeError):
            return [name for name in config.filters if name in response.json()]
    return []


def _list_devices(api: Any, config: NetBox) -> list[dict[str, Any]]:
    """
    Return the records that the filters select, and maybe more.

    A ``cf_`` filter that NetBox cannot apply is not sent. ``read_devices`` applies those to every record.
    """
    filters = {
        name: values
        for name, values in config.filters.items()
        if not custom_fields.lists_booleans(name, values)
    }
    try:
        return _read_pages(api, filters, config)
    except pynetbox.RequestError as error:
        # Whether NetBox takes "null" depends on the field's type, which the token may not be allowed to read.
        null_filters = [
            name
            for name in _rejected_filters(error.req, config)
            if custom_fields.selects_unset(name, config.filters[name])
        ]
        if not null_filters:
            raise
    log.debug("NetBox refused null in %s, so it is asked without that", ", ".join(null_filters))
    return _read_pages(api, {name: filters[name] for name in filters if name not in null_filters}, config)


def _read_pages(api: Any, filters: Mapping[str, list[str]], config: NetBox) -> list[dict[str, Any]]:
    """
    Return the records of all pages. Raise TransientError if devices were added or removed meanwhile.

    Pages are requested by offset. Behind a proxy, NetBox's own link to the next page can use plain HTTP.
    """
    query = {**filters, "ordering": "id"}
    if not config.config_context:
        query["omit"] = "config_context,local_context_data"
        query["exclude"] = "config_context"  # for a NetBox before 4.5, which lacks omit. 4.7 ignores it.
    records: list[dict[str, Any]] = []
    reported_totals: set[int] = set()
    while True:
        page = api.dcim.devices.filter(**query, limit=_PAGE_SIZE, offset=len(records))
        page_records = [dict(record) for record in page]
        total = len(page)  # pynetbox gives the count of all pages here
        reported_totals.add(total)
        if total > MAX_DEVICES:
            raise ValueError(f"the filters select {total:,} devices, and the limit is {MAX_DEVICES:,}.")
        records += page_records
        if not page_records or len(records) >= total:
            break
    if reported_totals != {len({record["id"] for record in records})}:  # a device may have been missed
        raise TransientError("its devices kept changing while they were listed.")
    return records


def _describe_status(response: requests.Response, config: NetBox) -> str:
    """Return the message for an error status. It never uses the server's text, which may repeat the token."""
    status = response.status_code
    if status in (401, 403):
        return f"answered {status}. Check that the token is valid and may view devices."
    rejected_filters = _rejected_filters(response, config)
    if rejected_filters:
        advice = "Use its slug."
        if all(name.startswith("cf_") for name in rejected_filters):
            advice = "Use a value of the field's type, or the id of a related object."
        return f"does not know the value of the filter {', '.join(rejected_filters)}. {advice}"
    hint = " Check url: redirects are not followed." if status // 100 == 3 else ""
    return f"answered {status}.{hint}"


def _describe_failure(error: Exception, config: NetBox) -> str:
    """Return the message for an error of ``_list_devices``. Subclasses are tested first."""
    if isinstance(error, pynetbox.RequestError):
        return _describe_status(error.req, config)
    if isinstance(error, requests.exceptions.SSLError):
        return f"TLS failed: {http.root_cause(error)}. A private CA goes in ca_file."
    if isinstance(error, requests.Timeout):
        return f"did not answer in time (timeout: {config.timeout:g})."
    if isinstance(error, requests.RequestException):
        return f"cannot be reached: {http.root_cause(error)}."
    if isinstance(error, OSError):
        return f"the CA file {config.ca_file} cannot be read."
    if isinstance(error, pynetbox.ContentError | AttributeError | LookupError | TypeError):
        return "did not answer with a list of devices. Is this the right URL?"
    return str(error)


def _fetch_records(config: NetBox, opts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return NetBox's record of each device that the filters select, or raise InputError."""

    def resolve_sdb(address: str) -> Any:
        return salt.utils.sdb.sdb_get(address, {**opts, "pillar": {}})

    url = validation.parse_argument(
        "ext_pillar nodegrid: netbox:url",
        lambda value: http.validate_url(value, config.allow_http, "allow_http"),
        config.url.rstrip("/").removesuffix("/api"),
    )
    token = validation.parse_argument(
        "ext_pillar nodegrid: netbox:token",
        lambda value: secrets.read_token(value, resolve_sdb),
        config.token,
    )
    file_io.check_ca_file(config.ca_file)
    api = pynetbox.api(url, token=token)
    deadline = Deadline(config.timeout)
    try:
        with _Session(config.ca_file, deadline) as api.http_session:
            return retry_until(deadline, lambda: _list_devices(api, config))
    except (
        pynetbox.RequestError,
        pynetbox.ContentError,
        DeadlineError,
        OSError,  # includes every error of requests
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        # The cause's text may hold the server's answer, which may repeat the token.
        raise InputError(f"NetBox {http.redact_url(url)}: {_describe_failure(error, config)}") from None


def _convert_record(record: dict[str, Any], config: NetBox, inventory: Inventory) -> InventoryDevice:
    """Return the device for a NetBox record. A problem with the record becomes the device's ``error``."""
    location = f"NetBox device {record['id']} ({record['name']})"
    # Before NetBox 3.6 the role was device_role.
    labels = [record.get("site"), record.get("role") or record.get("device_role")]
    labels += sorted(record.get("tags") or (), key=lambda tag: tag["slug"])
    groups = [label["slug"] for label in labels if label and label["slug"] in inventory.groups]
    context = (record.get("config_context") if config.config_context else None) or {}
    try:
        fragment = config_context.extract_pillar(context)
        ip_record = record.get(config.address)
        if ip_record:
            host = ip_record["address"].partition("/")[0]
            fragment = merge_fragments([{"proxy": {"host": host}}, fragment])
        elif "host" not in fragment.get("proxy", {}):
            raise ValueError(f"it has no {config.address}.")
        device = InventoryDevice(location, groups, fragment)
        inventory.check_address(device)
    except ValueError as error:
        log.debug("%s will get a pillar error", location)
        log_failure(error)
        return InventoryDevice(location, [], {}, str(error))
    return device


def read_devices(config: NetBox, opts: Mapping[str, Any], inventory: Inventory) -> None:
    """Add NetBox's devices to ``inventory``, which must already have its groups."""
    for record in _fetch_records(config, opts):
        if not custom_fields.matches_filters(record, config.filters):
            log.debug("NetBox device %s is skipped, because its custom fields do not match", record["id"])
            continue
        name = record.get("name") or ""
        if not ID_PATTERN.fullmatch(name):
            log.warning("NetBox device %s is left out, because its name cannot be an id", record["id"])
            continue
        device = _convert_record(record, config, inventory)
        if name in inventory.devices:
            device = device._replace(
                error=f"{inventory.devices[name].location} has the same name. Rename one."
            )
        inventory.devices[name] = device
