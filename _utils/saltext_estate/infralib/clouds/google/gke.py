"""Access to a GKE cluster."""

from __future__ import annotations

import re
from typing import Any

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib.clouds import common
from saltext_estate.infralib.clouds.google.client.api import Api


def _describe(api: Api, cluster: str) -> dict[str, Any]:
    if not re.fullmatch(r"[a-z0-9-]+", cluster):
        raise InputError(f"{cluster!a} cannot name a GKE cluster. Use lower-case letters, digits and -.")
    clusters, settings = api.resource("container.v1.projects.locations.clusters"), api.settings
    for place in (settings.location, settings.zone):
        name = f"projects/{settings.project_id}/locations/{place}/clusters/{cluster}"
        if found := api.find(clusters.get(name=name), cluster):
            return dict(found)
    raise EstateError(f"There is no GKE cluster {cluster} in {settings.location} or {settings.zone}.")


def kubeconfig(api: Api, cluster: str) -> dict[str, Any]:
    """The DNS endpoint, where it is open, works from any network and has a public certificate."""
    found = _describe(api, cluster)
    endpoints = found.get("controlPlaneEndpointsConfig", {})
    dns = endpoints.get("dnsEndpointConfig", {})
    has_ip = endpoints.get("ipEndpointsConfig", {}).get("enabled", True)
    if dns.get("endpoint") and (dns.get("allowExternalTraffic") or not has_ip):
        host, authority = dns["endpoint"], None
    else:
        host, authority = found.get("endpoint"), found.get("masterAuth", {}).get("clusterCaCertificate")
    if not host:
        raise EstateError(f"The GKE cluster {cluster} has no address yet. It is {found.get('status')}.")
    return common.kubeconfig(cluster, f"https://{host}", authority, api.fresh_token())
