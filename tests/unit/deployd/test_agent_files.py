"""What a diff shows of the agent's files, and what a host stores of them."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from estate_lab.web import CertificateAuthority
from saltext_estate.core.errors import EstateError
from saltext_estate.deployd import pillar
from saltext_estate.deployd.agent import bootstrap_grant
from saltext_estate.deployd.agent_files import config_secrets, managed, rendering
from saltext_estate.deployd.agent_files.config_secrets import ConfigDocument
from saltext_estate.deployd.baseline import Baseline
from saltext_estate.deployd.record import HostRecord
from saltext_estate.estate.pillar_checks.validate import validate_pillar

REQUIRED_SETTINGS = {
    "version": "0.1.5",
    "env_id": "env-qa-02",
    "site": "cbs",
    "base_url": "https://h/api/v4/p",
}
MASK = "********"


def load(**keys):
    return pillar.load({"deployd": REQUIRED_SETTINGS | keys})


def render(secret="s3cret-1", **keys):
    return rendering.render_config(load(**keys), lambda address: secret, json.dumps)


@pytest.mark.parametrize("template", [{}, {"config_template": "salt://json"}])
@pytest.mark.parametrize(
    ("config", "key", "expected"),
    [
        ({"serial": "sdb://store/serial"}, "serial", MASK),
        ({"bao": {"secret_id_token": "s3cret-1"}}, "bao.secret_id_token", MASK),
        ({"password": "s3cret: 'é\"\ns3cret\n"}, "password", MASK),
        ({"proxy": "http://me:s3cret/1@proxy:3128"}, "proxy", f"http://me:{MASK}@proxy:3128"),
        ({"env": [{"name": "API_KEY", "value": "s3cret-1"}]}, "env[0].value", MASK),
    ],
)
def test_a_secret_is_written_but_neither_shown_nor_stored(template, config, key, expected):
    text_without_secret = render(**template).text
    rendered = render(config=config, **template)
    assert "s3cret" in rendered.text
    assert config_secrets.masked_changes(text_without_secret, rendered.text, rendered.sdb_keys)[key] == {
        "old": None,
        "new": expected,
    }
    assert config_secrets.masked_changes(rendered.text, text_without_secret, rendered.sdb_keys)[key] == {
        "old": expected,
        "new": None,
    }
    baseline = Baseline.from_config(
        load(download_token="s3cret-2", bootstrap_grant="s3cret-3"), rendered, "salt"
    )
    assert "s3cret" not in json.dumps(asdict(baseline))
    edited = rendered.text.replace("cbs", "edited")
    assert config_secrets.reveal(baseline.texts["config"], "salt", ["- [", edited]) == rendered.text
    assert config_secrets.reveal(baseline.texts["config"], "salt", [text_without_secret]) is None


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\r\ntoken: s3cret # note\r\nb: 2\r\n",
        "\ufeffé: 1\ntoken: |\n  s3cret\n  s3cret\n\nb: 2026-01-01\n",
        "token: &first s3cret\nagain: *first\nempty_password:\n",
        'token = "s3cret"\n[section]\n',
        "token: s3cret\n  broken: [\n",
    ],
)
def test_any_text_comes_back_exactly_and_shows_no_secret(text):
    concealed = ConfigDocument(text).conceal((), "salt")
    assert "s3cret" not in concealed
    assert config_secrets.reveal(concealed, "salt", [text]) == text
    assert "s3cret" not in json.dumps(config_secrets.masked_changes(text, "a: 2\n", ()))


@pytest.mark.parametrize(
    ("secret", "template"),
    [
        ("s3cret-1", "site: cbs\n# serial: {serial}\n"),
        ("s3cret-1", "#{serial}\r\nsite: 'c #bs' # was {serial}\r\n"),
        ("00712345", "site: cbs\nserial: {serial}\n"),
    ],
)
def test_a_secret_in_a_comment_or_read_as_a_number_is_neither_shown_nor_stored(secret, template):
    config = load(config={"serial": "sdb://store/serial"}, config_template="salt://agent")
    rendered = rendering.render_config(config, lambda address: secret, template.format_map)
    stored = Baseline.from_config(config, rendered, "salt").texts["config"]
    assert (secret in stored, "site: " in stored) == (False, True)
    assert config_secrets.reveal(stored, "salt", [rendered.text.replace("site", "edited")]) == rendered.text
    changes = config_secrets.masked_changes("", rendered.text, rendered.sdb_keys)
    assert {change["new"] for key, change in changes.items() if key != "site"} <= {MASK}


def test_a_ca_that_leaves_pillar_is_not_reported_as_removed():
    old = Baseline.from_config(load(bao_ca_pem=CertificateAuthority().pem), render(), "salt")
    new = Baseline.from_config(load(), render(), "salt")
    assert old.changes_to(new, set()) == {"ca": {load().ca_file: {"old": "managed", "new": "not managed"}}}


def test_a_rotated_secret_is_a_change_and_shows_no_digest():
    config = {"serial": "sdb://store/serial"}
    old = Baseline.from_config(load(), render("s3cret-1", config=config), "salt")
    new = Baseline.from_config(load(), render("s3cret-2", config=config), "salt")
    assert old.changes_to(old, set()) == {}
    assert old.changes_to(new, set()) == {"config": {"serial": {"old": MASK, "new": MASK}}}


def test_each_removed_key_and_certificate_is_named():
    old = render(config={"peers": ["a", "b"], "log": {"level": "debug"}}).text
    assert managed.compare_texts("config", old, render(config={"peers": ["a"]}).text, ()) == {
        "peers[1]": {"old": "b", "new": None},
        "log.level": {"old": "debug", "new": None},
    }
    assert list(managed.compare_texts("config", f"{old}# note\n", old, ())) == ["comments or layout"]
    remaining_ca = CertificateAuthority().pem
    ((name, dropped),) = managed.compare_texts(
        "ca", remaining_ca + CertificateAuthority().pem, remaining_ca, ()
    ).items()
    assert (name.startswith("certificate "), "CN=" in dropped["old"], dropped["new"]) == (True, True, None)


def test_a_secret_in_the_proxy_command_is_masked():
    config = load(proxy_command="/bin/p --token s3cret --via http://me:s3cret/1@h")
    unit = rendering.render_ca_and_units(config)["proxy"]
    changes = managed.compare_texts("proxy", unit, None, ())
    assert changes["ExecStart[0]"] == {"old": "/bin/p", "new": None}
    assert "s3cret" not in json.dumps(changes)


def test_only_a_unit_that_the_pack_wrote_is_removed(tmp_path):
    unit = managed.ManagedFile("proxy", tmp_path / "proxy.service")
    unit.path.write_text("[Service]\nUser=me\n")
    assert unit.compare(None, ()) == {}
    unit.path.write_text(f"{rendering.MANAGED_HEADER}[Service]\nUser=me\n")
    assert list(unit.compare(None, ())) == [str(unit.path), "User"]


def test_a_link_to_a_folder_is_not_written_through(tmp_path):
    (tmp_path / "folder").mkdir()
    unit = managed.ManagedFile("proxy", tmp_path / "proxy.service")
    unit.path.symlink_to(tmp_path / "folder")
    with pytest.raises(EstateError, match="not a regular file"):
        unit.write("[Service]\n")


def test_an_address_in_config_that_resolves_to_nothing_is_an_error():
    settings = REQUIRED_SETTINGS | {"config": {"a": "sdb://store/a"}}
    (error,) = validate_pillar({"deployd": settings}, lambda address: None)["errors"]
    assert error.startswith("pillar deployd:config: sdb://store/a resolves to nothing")


def test_the_agents_output_does_not_show_the_secrets_of_its_configuration(tmp_path):
    paths = {key: str(tmp_path / key) for key in ("config_file", "state_dir", "token_file", "grant_file")}
    agent = load(**paths)
    Path(agent.config_file).write_text("site: north\nserial: s3cret-1\npassword: s3cret-2\n")
    HostRecord(agent).add_sdb_keys(["serial"])
    assert (
        bootstrap_grant.mask_agent_output(agent, "north refused s3cret-1 and s3cret-2")
        == f"north refused {MASK} and {MASK}"
    )


def test_a_record_of_version_1_opens_whole_and_has_no_baseline(tmp_path):
    checkpoint = {"version": "0.1.4", "files": {}, "units": {}, "target": "0.1.5", "goal": "0.1.5@0f"}
    released = {"grants": ["ab"], "rejected": "0.1.6@0f", "checkpoint": checkpoint, "version": 1}
    (tmp_path / "record.json").write_text(json.dumps(released))
    record = HostRecord(load(state_dir=str(tmp_path)))
    assert (record.get("grants"), record.get("checkpoint"), record.baseline()) == (["ab"], checkpoint, None)
    baseline = Baseline.from_config(load(), render(), "salt")
    record.put(baseline=asdict(baseline))
    assert record.baseline() == baseline
    migrated = released | {"baseline": asdict(baseline), "version": 2}
    assert json.loads((tmp_path / "record.json").read_text()) == migrated
    record.put(changing=True)
    assert (record.baseline(), record.last_baseline()) == (None, baseline)
