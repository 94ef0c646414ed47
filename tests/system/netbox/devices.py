"""The devices and custom fields that the stand-in and the real NetBox are both filled with."""

from tests.support import NETWORK

CHOICE_A = {"value": "a", "label": "First"}
CHOICE_B = {"value": "b", "label": "Second"}
AMS = {"id": 1, "name": "Ams"}
FRA = {"id": 2, "name": "Fra"}
# The type, the filter logic, and the values of con-1 and of switch. Other devices have none.
# Each name gets the prefix salt_, because NetBox cannot filter by a field that is named exact.
CUSTOM_FIELDS = {
    "text": ("text", "loose", "Nodegrid", "not-nodegrid"),
    "exact": ("text", "exact", "Nodegrid", "not-nodegrid"),
    "disabled": ("text", "disabled", "nodegrid", "switch"),
    "json": ("json", "loose", ["nodegrid"], "switch"),
    "boolean": ("boolean", "loose", True, False),
    "integer": ("integer", "loose", 7, 17),
    "decimal": ("decimal", "loose", 1.5, 1.0),
    "date": ("date", "loose", "2026-01-02", "2026-03-04"),
    "select": ("select", "loose", CHOICE_A, CHOICE_B),
    "multiselect": ("multiselect", "loose", [CHOICE_A, CHOICE_B], [CHOICE_B]),
    "object": ("object", "loose", AMS, FRA),
    "multiobject": ("multiobject", "loose", [AMS, FRA], [FRA]),
}


def fill(netbox):
    """Add the devices, in an order that is not that of their names."""
    netbox.add("con-1", "192.0.2.1/24", oob_ip="2001:db8::1/64", tags=["other", "lab"])
    netbox.add("switch", "192.0.2.9/24", manufacturer="other", role="switch", tags=["other"])
    netbox.add("con-2", "192.0.2.2/24", site="fra", context={"proxy": {"port": 2222}, "ntp": ["a"]})
    netbox.add(None, "192.0.2.8/24")
    settings = {NETWORK: {"hostname": "three"}}
    netbox.add("con-3", "2001:db8::3/64", status="planned", context={"nodegrid": {"settings": settings}})
    netbox.add("bare", None, manufacturer="spare")
    netbox.add("twin", "192.0.2.5/24", manufacturer="spare")
    netbox.add("twin", "192.0.2.6/24", manufacturer="spare", site="fra")
    netbox.add("greedy", "192.0.2.7/24", manufacturer="spare", context={"proxy": {"key_file": "/srv/key"}})
    for name, (field_type, logic, console_value, switch_value) in CUSTOM_FIELDS.items():
        values = {"con-1": console_value, "switch": switch_value}
        netbox.add_custom_field(f"salt_{name}", field_type, values, logic)
