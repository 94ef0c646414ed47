"""A node's part in its registration. It has no API key, and gets the token only sealed."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import requests.utils
import salt.utils.http

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, file_io, locks
from saltext_estate.core.net.rest_api import RestClient
from saltext_estate.core.plan.edits import text_of
from saltext_estate.rancher import masking

from . import command

PURPOSE = "registration token"

_VERSION = 1
_LABEL = "saltext-estate.rancher"


class Node:
    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._minion, self._folder = opts["id"], Path(opts["cachedir"], "estate", "rancher")
        self._record = self._folder / "join.json"

    def facts(self, kind: str) -> dict[str, Any]:
        """A record under another minion's id came with the template."""
        record = file_io.read_cache(self._record, _VERSION)
        record = record if record.get("minion") == self._minion else {}
        agent = Path(os.environ.get("CATTLE_AGENT_CONFIG_DIR") or "/etc/rancher/agent")
        return {
            "machine_id": text_of(agent / "cattle-id").strip() or None,
            "cluster": record.get("cluster"),
            "is_unfinished": bool(record) and not record["done"],
            "no_docker": _why_no_docker() if kind == "rke1" else "",
        }

    def join(self, invitation: str, name: str, node: Mapping[str, Any]) -> None:
        """Its end proves little: only Rancher knows whether the node has registered."""
        given = json.loads(invitation)
        options = [*given["options"], *command.flags(name, node)]
        env = {**given["variables"], "CATTLE_TOKEN": given["token"]}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        start = self._with_docker if given["docker"] else self._with_installer
        busy = "Another job is still registering this node."
        try:
            with locks.file_lock(self._folder / "join.lock", given["seconds"], busy):
                self._note(given["cluster"], False)
                start(given, options, env)
                self._note(given["cluster"], True)
        except EstateError as err:
            redactor = masking.for_messages(given.get("secrets", ()), [env])
            raise EstateError(redactor.mask_text(str(err))) from None

    def _note(self, cluster: str, done: bool) -> None:
        file_io.write_document(
            self._record, _VERSION, {"minion": self._minion, "cluster": cluster, "done": done}
        )

    def _with_docker(self, given: Mapping[str, Any], options: list[str], env: dict[str, str]) -> None:
        """Each start makes one more container, so those of earlier tries go first."""
        label = f"{_LABEL}={given['cluster']}"
        if earlier := commands.run(["docker", "ps", "-aq", "--filter", f"label={label}"]).stdout.split():
            commands.run(["docker", "rm", "-f", *earlier])
        *own, image = given["docker"]
        passed = [word for name in env for word in ("-e", name)]
        commands.run(
            ["docker", "run", *own, "--label", label, *passed, image, *options], given["seconds"], env=env
        )

    def _with_installer(self, given: Mapping[str, Any], options: list[str], env: dict[str, str]) -> None:
        """Piped from curl, a failed download would count as success."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            bundle, script = Path(folder, "ca.pem"), Path(folder, "install.sh")
            system = salt.utils.http.get_ca_bundle({})
            bundle.write_text(f"{text_of(Path(system)) if system else ''}\n{given['ca']}")
            trust = str(bundle) if given["ca"] else not given["insecure"]
            patience, proxies = min(60, given["seconds"]), _proxies(given["server"], given["variables"])
            with closing(
                RestClient(given["server"], {"Accept": "*/*"}, trust, lambda answer: answer.reason, patience)
            ) as api:
                script.write_bytes(api.send("GET", "/system-agent-install.sh", proxies=proxies).content)
            if not script.read_bytes().startswith(b"#!"):
                raise EstateError(f"{given['server']}/system-agent-install.sh is not a script.")
            # A killed job leaves the installer running, and that keeps the next one waiting.
            argv = ["flock", str(self._folder / "installer.lock"), "sh", str(script), *options]
            done = commands.run(argv, given["seconds"], check=False, env=env)
        if done.status:
            raise EstateError(f"Rancher's installer exited {done.status}:\n{done.output_tail()}")


def _proxies(url: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Rancher's command hands the agent's variables to curl as well."""
    named = {name.lower(): value for name, value in variables.items()}
    if not named.get("https_proxy") or requests.utils.should_bypass_proxies(url, named.get("no_proxy")):
        return {}
    return {"https": named["https_proxy"]}


def _why_no_docker() -> str:
    if not commands.find_program("docker"):
        return "Docker is not installed"
    return "Docker does not answer" if commands.run(["docker", "info"], check=False).status else ""


def must_have_docker(facts: Mapping[str, Any]) -> None:
    if facts["no_docker"]:
        raise InputError(
            f"{facts['no_docker']}, and RKE1 needs it. Apply rancher.docker, or set install_docker."
        )
