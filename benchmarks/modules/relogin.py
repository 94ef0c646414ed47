"""The baseline: a login for each call, with pexpect as it comes. The vendor's proxy works this way."""

from __future__ import annotations

import pexpect

__proxyenabled__ = ["*"]


def cli(command: str, port: int, password: str, known_hosts: str) -> str:
    options = ["-F/dev/null", "-oStrictHostKeyChecking=accept-new", f"-oUserKnownHostsFile={known_hosts}"]
    child = pexpect.spawn("ssh", [*options, f"-p{port}", "admin@127.0.0.1"], encoding="utf-8")
    child.expect_exact("Password:")
    for line in (password, ".sessionpageout undefined=no", command):
        child.sendline(line)
        child.expect_exact("]# ")
    child.close()
    return str(child.before)
