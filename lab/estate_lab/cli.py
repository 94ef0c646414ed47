"""The ``estate-lab`` command."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from types import ModuleType

from saltext_estate.core.errors import EstateError

from . import background, control
from .site import environment

_SYSTEMS = ("estate", "nodegrid", "deployd", "k8s_bringup", "infralib", "rancher")
_say = partial(print, flush=True)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("need a whole number from 1")
    return int(text)


def _default_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ESTATE_LAB_DIR") or cache / "estate-lab")


def _typed(command: str, root: Path) -> str:
    """What to type so that ``command`` means the lab in ``root``."""
    program = "estate-lab" if shutil.which("estate-lab") else sys.argv[0]
    folder = [] if root == _default_dir().absolute() else ["--dir", str(root)]
    return shlex.join([program, command, *folder])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="estate-lab",
        description="A real Salt master and minions, against emulators and throwaway hosts.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=globals()[f"_{name}"])
        if name != "demo":
            sub.add_argument(
                "--dir", type=Path, default=_default_dir(), help="the lab's folder (%(default)s)"
            )
        if name in ("demo", "up"):
            system = "estate" if name == "demo" else "nodegrid"
            sub.add_argument("system", nargs="?", choices=_SYSTEMS, default=system, help="(%(default)s)")
            sub.add_argument(
                "--full",
                action="store_true",
                help="as root, add deployd's hosts and a Kubernetes node to estate",
            )
        return sub

    command("demo", "start a lab, show the main job, and stop it")
    up = command("up", "start a lab that keeps running")
    source = up.add_mutually_exclusive_group()
    source.add_argument("--devices", type=_positive, help="a fleet of so many new units, with no proxies")
    source.add_argument("--pillar", type=Path, help="rehearse this pillar folder, against emulators only")
    up.add_argument("--id", action="append", default=[], help="a device that top.sls matches only by pattern")
    up.add_argument("--log-level", default="warning", help="of every daemon (%(default)s)")
    shell = command("shell", "open a shell, or run a command, in which salt and ssh mean the lab")
    shell.add_argument("command", nargs=argparse.REMAINDER)
    device = command("device", "do to an emulated unit of the fleet what only hands or bad luck can")
    device.add_argument("id")
    device.add_argument("action", choices=control.ACTIONS)
    command("down", "stop the lab and delete its folder")
    return parser


def _system(name: str) -> ModuleType:
    if not all(map(importlib.util.find_spec, ("asyncssh", "legacycrypt", "moto", "pexpect"))):
        raise EstateError("The lab needs its extra. Install the pack again as saltext-estate[lab].")
    if name.startswith(("estate", "nodegrid")) and not shutil.which("ssh"):
        raise EstateError("The lab needs ssh. Install openssh-client.")
    return importlib.import_module(f".systems.{name}", __package__)


def _starter(args: argparse.Namespace) -> Callable[..., AbstractContextManager[object]]:
    if args.full and args.system != "estate":
        raise EstateError("--full is for the system estate. Name that, as in: estate-lab up estate --full")
    running = _system(args.system).running
    return partial(running, full=True) if args.full else partial(running)


def _demo(args: argparse.Namespace) -> int:
    start, story = _starter(args), _system("estate_story" if args.system == "estate" else args.system)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory(prefix="estate-demo-") as root, start(Path(root), _say) as lab:
        story.run_demo(lab, _say)
    return 0


def _up(args: argparse.Namespace) -> int:
    root, pillar = args.dir.absolute(), args.pillar and args.pillar.absolute()
    if pillar and not (pillar / "top.sls").is_file():
        raise EstateError(f"{pillar} has no top.sls. Name the root of a pillar tree.")
    options = {"log_level": args.log_level}
    start = partial(_starter(args), root, options=options)
    if args.system == "nodegrid" and args.devices:
        start = partial(_system("nodegrid_fleet").running, root, options=options, devices=args.devices)
    elif args.system == "nodegrid":
        start = partial(start, pillar=pillar, ids=args.id)
    elif pillar or args.id or args.devices:
        raise EstateError("--pillar, --id and --devices are for the nodegrid lab.")
    background.up(root, start)
    _say(f"The lab is up, with its pillar in {pillar or root / 'pillar'}.")
    shell = _typed("shell", root)
    if args.devices:
        _say(f"Open it with {shell}, and follow docs/nodegrid/tutorial.md.")
    elif args.system == "estate":
        _say(f"Try: {shell} salt-run estate.plan")
    else:
        _say(f"Try: {shell} salt '*' state.apply test=True")
    _say(f"To stop it: {_typed('down', root)}")
    return 0


def _running(args: argparse.Namespace) -> Path:
    root: Path = args.dir.absolute()
    if not background.is_up(root):
        raise EstateError(
            f"No lab is running in {root}. Name another folder with --dir, or start one: {_typed('up', root)}"
        )
    return root


def _device(args: argparse.Namespace) -> int:
    control.ask(_running(args), args.id, args.action)
    _say(f"{args.id} {control.ACTIONS[args.action]}.")
    return 0


def _shell(args: argparse.Namespace) -> int:
    root = _running(args)
    argv = args.command[args.command[:1] == ["--"] :] or [os.environ.get("SHELL", "/bin/sh")]
    try:
        return subprocess.call(argv, env=environment(root) | {"ESTATE_LAB_DIR": str(root)})
    except FileNotFoundError:
        raise EstateError(f"{argv[0]}: no such command.") from None


def _down(args: argparse.Namespace) -> int:
    _say("The lab is down." if background.down(args.dir.absolute()) else f"There is no lab in {args.dir}.")
    return 0


def main() -> int:
    args = _parser().parse_args()
    try:
        return int(args.run(args))
    except EstateError as err:
        print(f"estate-lab: {err}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
