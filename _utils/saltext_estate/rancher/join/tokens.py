"""A cluster's registration token, which is in each of its commands."""

from __future__ import annotations

import json
from dataclasses import asdict

from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.redaction import Redactor
from saltext_estate.rancher import clusters
from saltext_estate.rancher.client import NotYet, Object, RancherClient, wait
from saltext_estate.rancher.manager import Manager

from . import command

_PATH = "/v3/clusterregistrationtokens"
_NAMES = ("default-token", "system")


def _create(server: RancherClient, cluster: str) -> None:
    """With a name, a second try cannot make a second token. Rancher's own controller may be first."""
    try:
        server.call(
            "POST", _PATH, json={"type": "clusterRegistrationToken", "clusterId": cluster, "name": _NAMES[0]}
        )
    except UnknownOutcomeError:
        pass
    except ApiError as err:
        if err.status not in (403, 404, 409):
            raise


def fetch(server: RancherClient, cluster: str) -> Object:
    """Afresh for each use, since tokens rotate."""

    def look() -> Object:
        found = next(
            filter(None, (server.get(f"{_PATH}/{cluster}:{name}", (403, 404)) for name in _NAMES)), None
        )
        if not found:
            _create(server, cluster)
            raise NotYet("the cluster has no registration token that this key may see.")
        if not found.get("nodeCommand") or "{token}" in found["nodeCommand"]:
            raise NotYet("the registration token has no command. Is Rancher's setting server-url set?")
        return found

    return wait(look, server.access.timeouts.api)


def _redactor(manager: Manager, cluster: clusters.Found, node_command: str) -> Redactor:
    """
    Return a redactor for the secrets among the agent's variables, such as a proxy's password.

    Rancher renews the command some time after a change, so it may still hold former values.
    """
    spec = cluster.content.get("spec", cluster.content)
    return manager.redactor(cluster.name, [spec.get("agentEnvVars"), command.variables_in(node_command)])


def node_command(manager: Manager, name: str, reveal: bool) -> str:
    """Return the command that registers a node, masked unless ``reveal``."""
    cluster = clusters.need(manager.client, name)
    token = fetch(manager.client, str(cluster.id))
    text = str(token["nodeCommand"]).strip()
    if reveal:
        return text
    redactor = _redactor(manager, cluster, text)
    redactor.add(token.get("token"))
    return redactor.mask_text(text)


def invitation(manager: Manager, cluster: clusters.Found) -> str:
    """All that a node needs to register. It is a secret."""
    server = manager.client
    text = fetch(server, str(cluster.id))["nodeCommand"]
    parsed = command.parse(text)
    redactor = _redactor(manager, cluster, text)
    return json.dumps(
        {
            **asdict(parsed),
            "ca": server.setting("cacerts"),
            "insecure": server.access.insecure,
            "cluster": cluster.id,
            "seconds": server.access.timeouts.join,
            "secrets": [value for value in parsed.variables.values() if redactor.contains_secret(value)],
        }
    )
