"""A baseline that logs in for each call with pexpect's default settings, as the vendor's proxy does."""

from __future__ import annotations

import pexpect

__proxyenabled__ = ["*"]


def cli(command: str, port: int, password: str, known_hosts: str) -> str:
    """Log in to the emulated device on ``port``, run one command, log out and return the output."""
    options = ["-F/dev/null", "-oStrictHostKeyChecking=accept-new", f"-oUserKnownHostsFile={known_hosts}"]
    child = pexpect.spawn("ssh", [*options, f"-p{port}", "admin@127.0.0.1"], encoding="utf-8")
    child.expect_exact("Password:")
    for line in (password, ".sessionpageout undefined=no", command):
        child.sendline(line)
        child.expect_exact("]# ")
    child.close()
    return str(child.before)
