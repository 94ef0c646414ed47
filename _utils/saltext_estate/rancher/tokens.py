"""A cluster's registration token, which is in each of its commands."""

from __future__ import annotations

import json
import re
from dataclasses import asdict

from ..core import secrets
from ..core.rest import Failed, Uncertain
from . import clusters, command
from .manager import Manager
from .server import NotYet, Object, Server, wait

_PATH = "/v3/clusterregistrationtokens"
_NAMES = ("default-token", "system")


def _create(server: Server, cluster: str) -> None:
    """With a name, a second try cannot make a second token. Rancher's own controller may be first."""
    try:
        server.call(
            "POST", _PATH, json={"type": "clusterRegistrationToken", "clusterId": cluster, "name": _NAMES[0]}
        )
    except Uncertain:
        pass
    except Failed as err:
        if err.status not in (403, 404, 409):
            raise


def fetch(server: Server, cluster: str) -> Object:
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


def node_command(manager: Manager, name: str, reveal: bool) -> str:
    """The agent's variables may hold a proxy's password."""
    found = fetch(manager.server, str(clusters.need(manager.server, name).id))
    text = str(found["nodeCommand"]).strip()
    masked = re.sub(r"(--token[ =]+)\S+|(://)[^/@\s]+(?=@)", rf"\1\2{secrets.MASK}", text)
    return text if reveal else secrets.scrub(masked, [found.get("token", "")])


def invitation(server: Server, cluster: str) -> str:
    """All that a node needs to register. It is a secret."""
    parsed = command.parse(fetch(server, cluster)["nodeCommand"])
    trust = {"ca": server.setting("cacerts"), "insecure": server.access.insecure}
    return json.dumps({**asdict(parsed), **trust, "cluster": cluster, "seconds": server.access.timeouts.join})
