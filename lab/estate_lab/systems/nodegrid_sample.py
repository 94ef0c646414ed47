"""The sample pillar that the Nodegrid lab uses when ``--pillar`` is not given."""

from __future__ import annotations

import secrets

from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD, ROUTER_USERNAME
from estate_lab.site import Site, write_yaml


def write_pillar(site: Site, device_count: int) -> None:
    """Write a shared file of settings, and a file for each of the devices con-1, con-2 and so on."""
    names = [f"con-{number}" for number in range(1, device_count + 1)]
    shared_settings = {
        "/settings/network_settings": {"global_dns_servers": "192.0.2.53 198.51.100.53"},
        "/settings/date_and_time": {"zone": "europe|london"},
        "/settings/local_accounts/oncall": {"password": secrets.token_urlsafe(12), "user_group": "admin"},
        "/settings/ipv4_firewall/chains/INPUT/1": {"protocol": "tcp", "destination_port": 22},
    }
    console = {"username": ROUTER_USERNAME, "password": ROUTER_PASSWORD}
    write_yaml(site.pillar / "consoles.sls", {"nodegrid": {"settings": shared_settings, "console": console}})
    for number, name in enumerate(names, 1):
        site.assign_pillar(name, "consoles", name)
        login = {"host": f"{name}.lab.invalid", "username": "admin", "password": secrets.token_urlsafe(12)}
        device_settings = {
            "/settings/network_settings": {"hostname": name},
            "/settings/system_preferences": {"address_location": f"rack # {number}"},
        }
        ports = {
            "ttyS1": {"name": f"edge-{number}", "data_logging": True},
            "ttyS2": {"name": f"core-{number}"},
        }
        nodegrid = {"settings": device_settings, "ports": ports}
        write_yaml(
            site.pillar / f"{name}.sls", {"proxy": {"proxytype": "nodegrid", **login}, "nodegrid": nodegrid}
        )
