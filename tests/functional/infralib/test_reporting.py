"""A config's notifications through the real Apprise, and its destinations through the real git."""

import asyncio
import json
import re
import shlex
import socket
import subprocess
import threading

import asyncssh
import pytest
from cryptography import x509
from salt.exceptions import CommandExecutionError

from estate_lab.web import CertificateAuthority, Response, Server
from tests.functional.infralib.testbed import terraform_step

TEAMS_HOST = "prod-1.westeurope.logic.azure.com"
TEAMS_URL = f"https://{TEAMS_HOST}/workflows/abc/triggers/manual/paths/invoke?api-version=1&sig=hush-teams"
SLACK = {"token": "xoxb-1-hush-slack", "channel_id": "C0123456789"}


@pytest.fixture
def chat(monkeypatch, tmp_path):
    """A loopback server in the place of Slack and Teams. No other name resolves to anything else."""
    authority = CertificateAuthority()
    authority.server_names = [x509.DNSName("slack.com"), x509.DNSName(TEAMS_HOST)]
    (tmp_path / "chat.pem").write_text(authority.pem)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "chat.pem"))
    monkeypatch.setenv("no_proxy", "*")
    resolve = socket.getaddrinfo
    with Server(lambda request: Response.json(200, {"ok": True}), authority) as server:
        monkeypatch.setattr(
            socket,
            "getaddrinfo",
            lambda host, port, *rest: resolve(
                "127.0.0.1", port if host == "127.0.0.1" else server.port, *rest
            ),
        )
        yield server


def take_messages(chat):
    """Return each request's body since the last call, without the escapes of JSON and Markdown."""
    messages = [request.body.decode().replace("\\", "") for request in chat.requests]
    chat.requests.clear()
    return messages


def test_by_default_slack_and_teams_hear_only_of_approvals_and_failures(bed, chat, caplog):
    caplog.set_level("DEBUG")
    bed.add_custom("teams", str(bed.write("url", TEAMS_URL)))
    bed.pillar["notifications"] = [
        {"name": "slack", "context": "Shop", "slack": SLACK},
        {"name": "teams", "teams": {"webhook_url": "{{ .output-custom.teams }}"}},
    ]
    returns = [bed.run()]
    bed.declare(terraform_step("one", {"value": "new"}))
    returns.append(bed.plan())
    assert chat.requests == []

    returns += [bed.run(), bed.run()]
    approval = returns[-1]["steps"]["one"]["approval"]
    to_slack, to_teams = chat.requests
    assert (to_slack.path, to_slack.headers["Authorization"]) == (
        "/api/chat.postMessage",
        f"Bearer {SLACK['token']}",
    )
    assert json.loads(to_slack.body)["channel"] == SLACK["channel_id"]
    assert (to_teams.query["sig"], b"AdaptiveCard" in to_teams.body) == ("hush-teams", True)
    messages = take_messages(chat)
    assert [message for message in messages if approval not in message or "1 to change" not in message] == []
    assert ["Shop Infralib t" in message for message in messages] == [True, False]

    returns.append(bed.approve(approval, by="someone"))
    assert all("someone approved" in message for message in take_messages(chat))
    bed.declare(terraform_step("one", {"fails": True}, approve="never"))
    returns.append(bed.run())
    assert ["run has failed" in message for message in take_messages(chat)] == [True, True]
    seen = f"{returns} {caplog.text} {bed.stored('config.yaml')}"
    assert [word for word in ("hush-slack", "hush-teams") if word in seen] == []


def test_every_type_of_message_is_sent_from_the_buckets_config_too(bed, chat):
    types = ["started", "success", "progress", "modules", "sources", "schedule"]
    bed.pillar["notifications"] = [{"name": "all", "slack": SLACK, "message_types": types}]
    bed.pillar["schedule"] = {"update_cron": "0 4 * * 1"}
    bed.run()
    expected = [
        "run has started",
        "one.a: demo/thing",
        "v1.0.0",
        "scheduled at 0 4",
        "one: started",
        "one: applied",
        "run has succeeded",
    ]
    messages = take_messages(chat)
    assert [text for text, message in zip(expected, messages, strict=True) if text not in message] == []
    bed.use_bucket_config()
    del bed.pillar["notifications"], bed.pillar["schedule"]
    bed.run()
    assert {request.headers["Authorization"] for request in chat.requests} == {f"Bearer {SLACK['token']}"}
    assert len(chat.requests) == len(expected) - 1


def test_a_chat_that_refuses_is_a_warning_and_an_error_of_the_command_is_told(bed, chat):
    bed.pillar["notifications"] = [{"name": "ops", "slack": SLACK, "message_types": ["progress", "failure"]}]
    chat.answer = lambda request: Response.json(200, {"ok": False, "error": "invalid_auth"})
    result = bed.run()
    assert (result["status"], len(take_messages(chat))) == ("ok", 1)
    assert "Not notified: notification ops: Slack was not reached" in str(result["warnings"])
    bed.pillar["sources"] = [bed.source(f"{bed.url}-absent")]
    with pytest.raises(CommandExecutionError, match="git fetch failed"):
        bed.run()
    assert "git fetch failed" in take_messages(chat)[0]


@pytest.fixture
def git_in_destination(bed):
    """Give the config a private destination, and return a function that runs git there."""
    url = bed.release("v0", {"README": "ours", "steps/t-one/stale.tf": ""}, name="copies")
    bed.forge.logins["copies"] = ("bot", "hush-push")
    login = {"username": "bot", "password": "hush-push", "author_name": "Bot"}
    bed.pillar["destinations"] = [{"name": "copies", "git": {"url": f"{url}.git", **login}}]
    return lambda *arguments: subprocess.check_output(
        ["git", "-C", bed.forge.folder / "copies.git", *arguments], text=True
    )


def test_a_destination_gets_the_files_before_a_plan_and_after_an_apply(bed, git_in_destination):
    git = git_in_destination
    bed.plan()
    assert git("branch", "--format=%(refname:short)").split() == ["main"]
    result = bed.run()
    assert result["warnings"] == []
    files = ["backend.conf", "ca-certificates/git.pem", "main.tf", "provider.tf"]
    for branch in ("plan", "apply"):
        paths = git("ls-tree", "-r", "--name-only", branch).split()
        assert paths == ["README", *(f"steps/t-one/{name}" for name in files)]
    bed.run()
    assert git("log", "--format=%an", "main..apply").split() == ["Bot"]

    bed.cloud.put_secret("db", "hush-parameter")
    bed.declare(terraform_step("one", {"value": "new {{ .output-custom.db }}"}))
    approval = bed.run()["steps"]["one"]["approval"]
    assert '+  value = "new ' in git("diff", "apply", "plan")
    bed.approve(approval)
    assert git("diff", "apply", "plan") == ""
    assert "hush" not in git("log", "--all", "--patch")


def test_no_secret_that_is_written_out_is_pushed_or_rendered(bed, git_in_destination):
    values = [
        {"env": [{"name": "DB_PASSWORD", "value": "hush-1"}], "secrets": {"db": "hush-2"}, "host": "kept-1"},
        {
            "password": 918273645,
            "args": ["--token=hush-3", "--level=kept-2"],
            "text": "a: b\npassword: hush-4\n",
        },
        '{\n  password = "hush-5"\n  token = module.a.id\n}\n',
    ]
    bed.declare(terraform_step("one", *({"value": value} for value in values)))
    bed.write(
        "config/one/include/db.yaml", "kind: Secret\nmetadata: {name: kept-3}\nstringData: {url: hush-6}\n"
    )
    bed.write("config/one/include/own.tf", 'locals {\n  api_key = "hush-7"\n}\n')
    bed.write("config/one/include/id", "-----BEGIN PRIVATE KEY-----\nhush8\n-----END PRIVATE KEY-----\n")
    assert bed.run()["status"] == "ok"
    for text in (git_in_destination("log", "--all", "--patch"), str(bed.render())):
        assert re.findall(r"hush.?\d|918273645", text) == []
        assert set(re.findall(r"kept-\d|module.a.id", text)) == {"kept-1", "kept-2", "kept-3", "module.a.id"}


def test_an_approved_update_is_pushed_as_it_was_applied(bed, git_in_destination):
    bed.declare(terraform_step("one", {"value": "{{ .agent.version.one.a }}"}))
    bed.run()
    bed.release("v1.1.0")
    bed.approve(bed.update()["steps"]["one"]["approval"])
    assert 'value = "v1.1.0"' in git_in_destination("show", "apply:steps/t-one/main.tf")


def test_a_failed_push_is_a_warning(bed, git_in_destination):
    bed.forge.logins["copies"] = ("bot", "rotated")
    result = bed.run()
    assert (result["status"], len(result["warnings"])) == ("ok", 2)
    assert result["warnings"][0].startswith("destination copies: plan was not pushed.")


@pytest.fixture
def ssh_destination(bed, git_in_destination):
    """Serve the destination over SSH, to a key that has a passphrase. Yield its part of the config."""
    key = asyncssh.generate_private_key("ssh-ed25519")

    async def run_git(session):
        git = await asyncio.create_subprocess_exec(
            *shlex.split(session.command), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        await session.redirect(stdin=git.stdin)
        while data := await git.stdout.read(2**16):
            session.stdout.write(data)
        session.exit(await git.wait())

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            authorized_client_keys=asyncssh.import_authorized_keys(key.export_public_key().decode()),
            process_factory=run_git,
            encoding=None,
            port=0,
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    destination = {
        "url": f"ssh://git@127.0.0.1:{server.get_port()}{bed.forge.folder}/copies.git",
        "key": key.export_private_key(passphrase="hush phrase", rounds=1, ignore_few_rounds=True).decode(),
        "key_password": "hush phrase",
    }
    bed.pillar["destinations"] = [{"name": "copies", "git": destination}]
    yield destination
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()


def test_ssh_verifies_the_host_and_takes_a_key_as_it_was_pasted(bed, git_in_destination, ssh_destination):
    assert "Host key verification failed" in bed.run()["warnings"][0]
    ssh_destination |= {
        "insecure_host_key": True,
        "key": ssh_destination["key"].replace("\n", "\r\n").strip(),
    }
    assert bed.run()["warnings"] == []
    assert 'module "a"' in git_in_destination("show", "apply:steps/t-one/main.tf")
