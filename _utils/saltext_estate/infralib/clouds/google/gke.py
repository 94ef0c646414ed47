"""Builds a kubeconfig for a GKE cluster."""

from __future__ import annotations

import logging
import re
from typing import Any

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib.clouds.common import build_kubeconfig
from saltext_estate.infralib.clouds.google.client.api import Api

log = logging.getLogger(__name__)


def _describe_cluster(api: Api, cluster: str) -> dict[str, Any]:
    """Return the regional cluster of this name, or else the zonal one."""
    if not re.fullmatch(r"[a-z0-9-]+", cluster):
        raise InputError(f"{cluster!a} cannot name a GKE cluster. Use lower-case letters, digits and -.")
    clusters = api.collection("container.v1.projects.locations.clusters")
    settings = api.settings
    for location in (settings.location, settings.zone):
        name = f"projects/{settings.project_id}/locations/{location}/clusters/{cluster}"
        description = api.call_ignoring(clusters.get(name=name), cluster)
        if description:
            return dict(description)
    raise EstateError(f"There is no GKE cluster {cluster} in {settings.location} or {settings.zone}.")


def get_kubeconfig(api: Api, cluster: str) -> dict[str, Any]:
    """
    Return a kubeconfig with the cluster's endpoint and a new token.

    The DNS endpoint is preferred where it is open: it works from any network, and has a public certificate.
    """
    description = _describe_cluster(api, cluster)
    endpoints = description.get("controlPlaneEndpointsConfig", {})
    dns = endpoints.get("dnsEndpointConfig", {})
    has_ip_endpoint = endpoints.get("ipEndpointsConfig", {}).get("enabled", True)
    if dns.get("endpoint") and (dns.get("allowExternalTraffic") or not has_ip_endpoint):
        host = dns["endpoint"]
        ca_data = None
    else:
        host = description.get("endpoint")
        ca_data = description.get("masterAuth", {}).get("clusterCaCertificate")
    if not host:
        raise EstateError(f"The GKE cluster {cluster} has no address yet. It is {description.get('status')}.")
    log.debug("Using the endpoint %s of the GKE cluster %s", host, cluster)
    return build_kubeconfig(cluster, f"https://{host}", ca_data, api.create_token())
