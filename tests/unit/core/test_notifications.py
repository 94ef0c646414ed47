"""What is sent to a loopback server, and what happens when that is slow, wrong or not trusted."""

import json
import logging
import sys
import threading

import pytest

from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.notifications import delivery, message, notifier
from saltext_estate.core.output.results import Report
from saltext_estate.core.waiting import Deadline

TOKEN = "hook-Secret-1"
FAILED = Report("failed", "1 failed", {"a": {"comment": "It broke.\nits output"}}, ["a"])
DRIFTED = Report("changes", "1 drifted", {"a": {"changes": {"/settings/x": {"old": 1, "new": 2}}}}, [])


@pytest.fixture(scope="module", autouse=True)
def loaded_apprise():
    """Load its plugins once, and not in each forked process."""
    import apprise

    apprise.Apprise.instantiate("json://127.0.0.1")


@pytest.fixture
def server():
    with Server(lambda request: Response(500 if "broken" in request.path else 200), None) as running:
        yield running


@pytest.fixture
def notify(monkeypatch):
    def run(recipients, report=FAILED, checks_drift=False, **opts):
        monkeypatch.setattr(notifier, "render_master_pillar", lambda opts: {"estate": {"notify": recipients}})
        return notifier.run_and_notify({"id": "master", **opts}, "x.run", "ann", lambda: report, checks_drift)

    return run


def hook(server, path=TOKEN, scheme="json"):
    return f"{scheme}://127.0.0.1:{server.port}/{path}"


def test_each_recipient_gets_its_kinds_and_no_url_is_logged(notify, server, tmp_path, capfd, caplog):
    recipients = [
        hook(server),
        {"url": hook(server, "drift"), "kinds": "drift"},
        hook(server, f"broken/{TOKEN}"),
    ]
    caplog.set_level(logging.DEBUG)
    handler = logging.FileHandler(tmp_path / "log")  # a forked process writes to it too
    logging.root.addHandler(handler)
    try:
        report = notify(recipients)
    finally:
        logging.root.removeHandler(handler)
        handler.close()
    assert sorted(request.path for request in server.requests) == [f"/broken/{TOKEN}", f"/{TOKEN}"]
    sent = json.loads(server.requests[0].body)
    assert sent["title"] == "x.run on master failed"
    assert sent["message"].splitlines() == ["1 failed", "Run by ann.", "a failed: It broke."]
    assert report.summary.startswith("1 failed; warning: not notified: pillar estate:notify:2: JSON was")
    log_text = (tmp_path / "log").read_text()
    assert "estate:notify:2" in log_text
    assert TOKEN not in f"{report} {log_text} {capfd.readouterr()}"


def test_a_server_that_hangs_holds_the_run_only_until_the_deadline(notify, monkeypatch):
    monkeypatch.setattr(delivery, "DEADLINE_SECONDS", 0.5)
    release = threading.Event()
    with Server(lambda request: release.wait(60) and Response(200), None) as server:
        clock = Deadline(30)
        report = notify(f"{hook(server)}?rto=60", DRIFTED, checks_drift=True)
        release.set()
    assert clock.remaining
    assert (report.status, report.summary.endswith("no answer within 0.5 s.")) == ("changes", True)


def test_tls_is_verified(notify, tmp_path, monkeypatch):
    authority = CertificateAuthority()
    with Server(lambda request: Response(200), authority) as server:
        url = hook(server, scheme="jsons")
        summary = notify([url, f"{url}?verify=no"]).summary
        assert "0: JSON was not reached, not trusted" in summary
        assert "1: certificates must be verified" in summary
        assert server.requests == []
        (tmp_path / "ca.pem").write_text(authority.pem)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert (notify(url), len(server.requests)) == (FAILED, 1)


@pytest.mark.parametrize(
    ("recipient", "problem"),
    [
        (TOKEN, "pillar estate:notify:0:url: need an Apprise URL"),
        (f"slakc://{TOKEN}", "pillar estate:notify:0: Apprise does not accept"),
        ({"url": f"slakc://{TOKEN}", "kinds": ["drfit"]}, "pillar estate:notify:0:kinds:0: need 'drift'"),
    ],
)
def test_a_wrong_setting_is_a_warning_that_names_its_key(notify, recipient, problem):
    summary = notify([recipient]).summary
    assert (problem in summary, TOKEN in summary) == (True, False)


def test_a_missing_library_is_a_warning(notify, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "Install saltext-estate[notify]" in notify(hook(server)).summary


def test_at_a_terminal_only_a_run_that_reached_hosts_is_told(notify, server, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    salt_run = {"__cli": "salt-run"}
    notify(hook(server), DRIFTED, checks_drift=True, **salt_run)
    notify(hook(server), Report("failed", "stages: there is no stage x.", {}, []), **salt_run)
    assert server.requests == []
    notify(hook(server), FAILED, **salt_run)
    assert len(server.requests) == 1


def test_a_hosts_text_mentions_nobody_and_is_no_markup(notify, server):
    comment = "@channel <!here> [a](http://b) ``` \x1b[2J *bold*"
    notify(hook(server, "token", "mmost"), Report("failed", "", {"a": {"comment": comment}}, ["a"]))
    text = json.loads(server.requests[0].body)["text"]
    assert not [markup for markup in ("@channel", "<!here", "](", "\x1b") if markup in text]
    _, code, end = text.split("```")
    assert ("*bold*" in code, end) == (True, "")


def test_a_message_about_thousands_of_hosts_is_cut():
    hosts = [f"con-{number}" for number in range(5000)]
    report = Report("failed", "x" * 9000, {host: {"comment": "It broke."} for host in hosts}, hosts)
    body = message.compose("x.run", "master", "ann", report, False).body
    assert (len(body) < 1900, "con-0 failed" in body, body.endswith(" more lines")) == (True, True, True)
