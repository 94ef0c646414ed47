"""Fetches a cluster's registration token on the manager, and builds what a node needs in order to join."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict

from saltext_estate.core.errors import TransientError, log_failure
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.redaction import Redactor
from saltext_estate.rancher.client import FORBIDDEN_OR_NOT_FOUND, JsonObject, RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster, require_cluster
from saltext_estate.rancher.manager import Manager

from . import command

log = logging.getLogger(__name__)

_TOKENS_PATH = "/v3/clusterregistrationtokens"
_DEFAULT_TOKEN_NAME = "default-token"
_TOKEN_NAMES = (_DEFAULT_TOKEN_NAME, "system")


def fetch_token(client: RancherClient, cluster_id: str) -> JsonObject:
    """Return the registration token once it has a node command. It is never cached, as tokens rotate."""

    def read_usable_token() -> JsonObject:
        token = _find_token(client, cluster_id)
        if not token:
            _create_token(client, cluster_id)
            raise TransientError("the cluster has no registration token that this key may see.")
        if not token.get("nodeCommand") or "{token}" in token["nodeCommand"]:
            raise TransientError(
                "the registration token has no command. Is Rancher's setting server-url set?"
            )
        return token

    return poll(read_usable_token, client.access.timeouts.api)


def _find_token(client: RancherClient, cluster_id: str) -> JsonObject | None:
    for name in _TOKEN_NAMES:
        token = client.get(f"{_TOKENS_PATH}/{cluster_id}:{name}", FORBIDDEN_OR_NOT_FOUND)
        if token:
            return token
    return None


def _create_token(client: RancherClient, cluster_id: str) -> None:
    """Request the token by name, so that neither a retry nor Rancher's own controller makes a second one."""
    log.debug("The cluster %s shows no registration token, so one is requested", cluster_id)
    body = {"type": "clusterRegistrationToken", "clusterId": cluster_id, "name": _DEFAULT_TOKEN_NAME}
    try:
        client.request("POST", _TOKENS_PATH, json=body)
    except UnknownOutcomeError as error:
        log_failure(error)
    except ApiError as error:
        if error.status not in (403, 404, 409):
            raise
        log_failure(error)


def _build_variable_redactor(manager: Manager, cluster: LiveCluster, node_command: str) -> Redactor:
    """
    Return a redactor for the secrets among the agent's variables, such as a proxy's password.

    Rancher renews the command some time after a change, so it may still hold former values.
    """
    spec = cluster.resource.get("spec", cluster.resource)
    live_variables = [spec.get("agentEnvVars"), command.find_variables(node_command)]
    return manager.message_redactor(cluster.name, live_variables)


def fetch_node_command(manager: Manager, cluster_name: str, reveal: bool) -> str:
    """Return the command that registers a node, masked unless ``reveal``."""
    cluster = require_cluster(manager.client, cluster_name)
    token = fetch_token(manager.client, str(cluster.id))
    node_command = str(token["nodeCommand"]).strip()
    if reveal:
        return node_command
    redactor = _build_variable_redactor(manager, cluster, node_command)
    redactor.add(token.get("token"))
    return redactor.mask_text(node_command)


def build_invitation(manager: Manager, cluster: LiveCluster) -> str:
    """Return, as JSON, all that a node needs to register. It holds the token, so it must travel sealed."""
    client = manager.client
    node_command = fetch_token(client, str(cluster.id))["nodeCommand"]
    parsed = command.parse(node_command)
    redactor = _build_variable_redactor(manager, cluster, node_command)
    return json.dumps(
        {
            **asdict(parsed),
            "ca": client.read_setting("cacerts"),
            "insecure": client.access.insecure,
            "cluster": cluster.id,
            "seconds": client.access.timeouts.join,
            "secrets": [value for value in parsed.variables.values() if redactor.contains_secret(value)],
        }
    )
