"""A real NetBox that is filled through its REST API, with the same calls as the stand-in."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import requests

from saltext_estate.core.errors import EstateError

from . import services

# Runs in NetBox's shell, because the API creates a token only for someone who has one or a password.
_CREATE_TOKENS = """
import json
from core.models import ObjectType
from users.models import ObjectPermission, Token, User

def create_token(user, version=2):
    token = Token(user=user, version=version, write_enabled=user.is_superuser)
    token.save()
    return token.token if version == 1 else f"nbt_{token.key}.{token.token}"

viewer = User.objects.create(username="viewer")
permission = ObjectPermission.objects.create(name="View devices", actions=["view"])
permission.object_types.add(ObjectType.objects.get(app_label="dcim", model="device"))
permission.users.add(viewer)
print(json.dumps({
    "admin": create_token(User.objects.create(username="admin", is_superuser=True)),
    "v1": create_token(viewer, version=1),
    "v2": create_token(viewer),
    "unprivileged": create_token(User.objects.create(username="guest")),
}))
"""


class RealNetBox:
    """The NetBox at ``url``. ``v1_token`` and ``v2_token`` may view devices, and nothing else."""

    def __init__(self, url: str, tokens: dict[str, str], session: requests.Session) -> None:
        self.url = url
        self.v1_token = tokens["v1"]
        self.v2_token = tokens["v2"]
        self.unprivileged_token = tokens["unprivileged"]
        self._session = session
        self._session.headers["Authorization"] = f"Bearer {tokens['admin']}"
        self._ids: dict[tuple[str, str | None], int] = {}  # by endpoint, and slug or device name

    def _send(self, method: str, path: str, fields: dict[str, Any] | None) -> requests.Response:
        """Send a request as the administrator. Raise EstateError if NetBox refuses it."""
        response = self._session.request(method, f"{self.url}/api/{path}/", json=fields, timeout=120)
        if not response.ok:
            raise EstateError(f"NetBox answered {response.status_code} to {method} {path}: {response.text}")
        return response

    def create(self, endpoint: str, **fields: Any) -> int:
        """Create an object, and return its id."""
        return int(self._send("POST", endpoint, fields).json()["id"])

    def ensure(self, endpoint: str, slug: str, **fields: Any) -> int:
        """Return the id of the object with this slug. Create it if needed."""
        if (endpoint, slug) not in self._ids:
            self._ids[endpoint, slug] = self.create(endpoint, name=slug.title(), slug=slug, **fields)
        return self._ids[endpoint, slug]

    def update_device(self, name: str | None, **fields: Any) -> None:
        """Change the device that was last added under ``name``."""
        self._send("PATCH", f"dcim/devices/{self._ids['dcim/devices', name]}", fields)

    def delete_device(self, name: str) -> None:
        """Delete the device that was last added under ``name``."""
        self._send("DELETE", f"dcim/devices/{self._ids.pop(('dcim/devices', name))}", None)

    def add_custom_field(
        self, name: str, field_type: str, values: dict[str, Any], logic: str = "loose"
    ) -> None:
        """Define a custom field. ``values`` are by device name, in the form in which NetBox returns them."""
        definition: dict[str, Any] = {"name": name, "type": field_type, "filter_logic": logic}
        stored_values = dict(values)
        if field_type in ("select", "multiselect", "object", "multiobject"):
            is_list = field_type.startswith("multi")
            key = "value" if field_type.endswith("select") else "id"
            items = [item for value in values.values() for item in (value if is_list else [value])]
            for device, value in values.items():
                stored_values[device] = [item[key] for item in value] if is_list else value[key]
            if key == "value":
                choices = sorted({(item["value"], item["label"]) for item in items})
                definition["choice_set"] = self.create(
                    "extras/custom-field-choice-sets", name=name, extra_choices=choices
                )
            else:
                definition["related_object_type"] = "dcim.site"
        self.create("extras/custom-fields", object_types=["dcim.device"], **definition)
        for device, value in stored_values.items():
            self.update_device(device, custom_fields={name: value})

    def add(
        self,
        name: str | None,
        ip: str | None,
        *,
        oob_ip: str | None = None,
        manufacturer: str = "zpe",
        site: str = "ams",
        role: str = "console-server",
        status: str = "active",
        tags: Sequence[str] = (),
        context: dict[str, Any] | None = None,
    ) -> None:
        """Add a device. ``ip`` and ``oob_ip`` have a prefix length, as in ``192.0.2.1/24``."""
        manufacturer_id = self.ensure("dcim/manufacturers", manufacturer)
        model = f"{manufacturer}-model"
        device_id = self.create(
            "dcim/devices",
            name=name,
            device_type=self.ensure("dcim/device-types", model, model=model, manufacturer=manufacturer_id),
            role=self.ensure("dcim/device-roles", role),
            site=self.ensure("dcim/sites", site),
            status=status,
            tags=[self.ensure("extras/tags", tag) for tag in tags],
            local_context_data=context,
        )
        self._ids["dcim/devices", name] = device_id
        interface = {
            "assigned_object_type": "dcim.interface",
            "assigned_object_id": self.create("dcim/interfaces", device=device_id, name="eth0", type="other"),
        }
        addresses = {"primary_ip6" if ":" in (ip or "") else "primary_ip4": ip, "oob_ip": oob_ip}
        address_ids = {
            field: self.create("ipam/ip-addresses", address=address, **interface)
            for field, address in addresses.items()
            if address
        }
        self.update_device(name, **address_ids)


@contextmanager
def running(max_page_size: int = 1000) -> Iterator[RealNetBox]:
    """Run an empty NetBox on loopback during the block."""
    with services.prepared(max_page_size) as installation, requests.Session() as session:
        output = installation.manage("shell", "--no-imports", "--command", _CREATE_TOKENS)
        tokens = json.loads(output.splitlines()[-1])
        session.trust_env = False  # no proxy and no ~/.netrc
        yield RealNetBox(f"http://127.0.0.1:{installation.start_web_server()}", tokens, session)
