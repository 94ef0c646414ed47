"""A ``docker`` that can run only Rancher's node agent. Its first argument is the folder that it keeps."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

VERSION = "27.5.1"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("docker", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("info", "version"):
        commands.add_parser(name).add_argument("-f", "--format")
    run = commands.add_parser("run", allow_abbrev=False)
    run.add_argument("-d", "--detach", action="store_true", required=True)
    run.add_argument("--privileged", action="store_true", required=True)
    run.add_argument("--net", "--network", choices=["host"], required=True)
    run.add_argument("--restart", choices=["no", "always", "unless-stopped", "on-failure"])
    for flags in (("-e", "--env"), ("-l", "--label"), ("-v", "--volume")):
        run.add_argument(*flags, action="append", default=[])
    run.add_argument("image")
    run.add_argument("arguments", nargs=argparse.REMAINDER)
    ps = commands.add_parser("ps")
    ps.add_argument("-a", "--all", action="store_true")
    ps.add_argument("-q", "--quiet", action="store_true", required=True)
    ps.add_argument("-f", "--filter", action="append", default=[])
    rm = commands.add_parser("rm")
    rm.add_argument("-f", "--force", action="store_true", required=True)
    rm.add_argument("ids", nargs="+")
    logs = commands.add_parser("logs")
    logs.add_argument("-n", "--tail")
    logs.add_argument("id")
    return parser


def _agent_variables(arguments: list[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser("agent", allow_abbrev=False)
    single = ("server", "token", "ca-checksum", "node-name", "address", "internal-address")
    for name in single:
        parser.add_argument(f"--{name}")
    for role in ("etcd", "controlplane", "worker"):
        parser.add_argument(f"--{role}", dest="role", action="append_const", const=role)
    parser.add_argument("--label", dest="labels", action="append")
    parser.add_argument("--taints", action="append")
    return {
        f"CATTLE_{name.upper()}": value if isinstance(value, str) else ",".join(value)
        for name, value in vars(parser.parse_args(arguments)).items()
        if value
    }


def _run(containers: Path, asked: argparse.Namespace) -> None:
    """Returns at once, whatever becomes of the agent."""
    if "rancher/rancher-agent:" not in asked.image:
        sys.exit(f"Unable to find image '{asked.image}' locally")
    if "/var/run:/var/run" not in asked.volume:
        sys.exit("The agent needs Docker's socket: -v /var/run:/var/run")
    variables = {}
    for name, equals, value in (one.partition("=") for one in asked.env):
        if equals or name in os.environ:
            variables[name] = value if equals else os.environ[name]
    variables |= _agent_variables(asked.arguments)
    container = secrets.token_hex(32)
    record = {"image": asked.image, "labels": asked.label, "env": variables}
    with (containers / f"{container[:12]}.log").open("w") as log:
        (containers / f"{container[:12]}.json").write_text(json.dumps(record))
        subprocess.Popen(
            [sys.executable, "-m", "estate_lab.rancher.programs.agent", "node"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    print(container)


def _ps(containers: Path, filters: list[str]) -> None:
    if not all(one.startswith("label=") for one in filters):
        sys.exit("Error response from daemon: invalid filter")
    for file in sorted(containers.glob("*.json")):
        labels = json.loads(file.read_text())["labels"]
        known = {*labels, *(one.partition("=")[0] for one in labels)}
        if all(one.removeprefix("label=") in known for one in filters):
            print(file.stem)


def _find(containers: Path, container: str) -> Path:
    if not (file := containers / f"{container[:12]}.json").exists():
        sys.exit(f"Error response from daemon: No such container: {container}")
    return file


def main(folder: Path, arguments: list[str]) -> None:
    with (folder / "argv").open("a") as file:
        print(json.dumps(arguments), file=file)
    asked, containers = _parser().parse_args(arguments), folder / "containers"
    if (folder / "stopped").exists():
        sys.exit("Cannot connect to the Docker daemon. Is the docker daemon running?")
    if asked.command == "run":
        _run(containers, asked)
    elif asked.command == "ps":
        _ps(containers, asked.filter)
    elif asked.command == "rm":
        for container in asked.ids:
            _find(containers, container).unlink()
            print(container)
    elif asked.command == "logs":
        sys.stderr.write(_find(containers, asked.id).with_suffix(".log").read_text())
    else:
        print(VERSION if asked.format else f"Server Version: {VERSION}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
