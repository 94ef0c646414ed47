"""Pillar ``deployd``: its errors, and the commands that it names."""

import logging
import sys

import pytest
import salt.utils.yaml

from estate_lab.web import CertificateAuthority
from saltext_estate.core.errors import EstateError
from saltext_estate.deployd import pillar
from saltext_estate.deployd.agent.service import run_status_command
from saltext_estate.deployd.rollout.runner import mint_grant
from saltext_estate.estate.pillar_checks.validate import validate_pillar

REQUIRED_SETTINGS = {
    "version": "0.1.5",
    "env_id": "env-qa-02",
    "site": "cbs",
    "base_url": "https://h/api/v4/p",
}


def pillar_with(text):
    return {"deployd": REQUIRED_SETTINGS | salt.utils.yaml.safe_load(text)}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("version: 1.10", "version: got the number 1.1, need text. YAML reads 1.10 as 1.1, so quote it"),
        ("version: v0.1.5", "version: need a release such as 0.1.5, with no v."),
        ("tenancy: {port: 8081}", "tenancy:port: 8081 is the port inside tenancy's pod"),
        ("config: {tenancy: {port: '8081'}}", "config:tenancy:port: 8081 is the port"),
        ("base_url: ''", "base_url: this key is required"),
        ("base_url: http://scm.example.com/x", "base_url: without TLS"),
        ("base_url: https://me:s3cret@h/x", "base_url: take the user and password out"),
        ("base_url: scm.example.com/x", "base_url: need a URL"),
        ("deb_url: '{base_url}/{tag}.deb'", "deb_url: {tag} is not one of {base_url}, {version}"),
        ('download_token: "s3cret\\ns3cret"', "download_token: this holds a space, a line break"),
        ("sha256: abc", "sha256: need 64 hexadecimal digits."),
        ("bao_ca_pem: /etc/ca.pem", "bao_ca_pem: need a whole PEM certificate."),
        ("env_id: ../../x", "env_id: need letters"),
        ("grant_file: /etc/../x", "grant_file: need an absolute path."),
        ("{purge_data: true, data_dir: /var/lib}", "data_dir: purge_data deletes only a folder named after"),
        ("transprot: sdk", "transprot: unknown key. Did you mean transport?"),
        ("monky_deployd_transport: sdk", "monky_deployd_transport: unknown key. Did you mean transport?"),
        ("rollout: {waves: [a], mint_command: 'x \"y'}", "rollout:mint_command: a quote is not closed."),
    ],
)
def test_an_error_names_its_key(text, error):
    (message,) = validate_pillar(pillar_with(text), None)["errors"]
    assert message.startswith(f"pillar deployd:{error}")
    assert "s3cret" not in message


@pytest.mark.parametrize(
    "text",
    [
        "{transport: proxy, tenancy: {port: 8081}}",
        "{allow_tenancy_port_8081: yes, tenancy: {port: 8081}}",
        "{download_token: '', bootstrap_grant: , bao_ca_pem: '', deb_url: ''}",
        "{base_url: , deb_url: 'https://git.example.com/o/r/releases/download/v1/a.deb'}",
        "{version: 2, site: 7}",
    ],
)
def test_what_the_role_accepts_is_valid(text):
    assert validate_pillar(pillar_with(text), None) == {
        "result": True,
        "systems": ["deployd"],
        "errors": [],
        "warnings": [],
    }


def test_a_secret_that_resolves_to_nothing_is_not_taken_for_none():
    (error,) = validate_pillar(pillar_with("download_token: sdb://vault/a/b"), lambda address: None)["errors"]
    assert "deployd:download_token: sdb://vault/a/b resolves to nothing" in error


def test_a_certificate_reads_the_same_from_windows_and_a_key_is_refused():
    ca = CertificateAuthority()
    pasted = "\ufeff" + ca.pem.replace("\n", " \r\n")
    assert pillar.load({"deployd": REQUIRED_SETTINGS | {"bao_ca_pem": pasted}}).bao_ca_pem == ca.pem
    with pytest.raises(EstateError, match="holds a private key"):
        pillar.load({"deployd": REQUIRED_SETTINGS | {"bao_ca_pem": ca.pem + ca.key_pem}})


def test_the_masters_pillar_is_checked_but_installs_no_agent():
    result = validate_pillar({"deployd": {"rollout": {"wave": ["a"]}}}, None)
    assert (result["systems"], len(result["errors"])) == ([], 2)


def test_purging_in_production_draws_a_warning():
    assert (
        "never purges"
        in validate_pillar(pillar_with("{env_id: env-prod-1, volumes_on_absent: purge}"), None)["warnings"][0]
    )


def test_a_minion_id_reaches_the_mint_command_as_one_word():
    echo = [sys.executable, "-c", "import sys; print(sys.argv[1:][-1].encode().hex(), end='\\r\\n')"]
    assert bytes.fromhex(mint_grant(echo, "a; b $(c)")) == b"a; b $(c)"
    assert bytes.fromhex(mint_grant([*echo, "--for={host}"], "a")) == b"--for=a"


@pytest.mark.parametrize("code", ["print('s3cret'); exit('s3cret')", "print('Minted s3cret')", "pass"])
def test_a_failed_mint_quotes_nothing(code):
    with pytest.raises(EstateError, match="mint_command") as raised:
        mint_grant([sys.executable, "-c", code], "a")
    assert "s3cret" not in str(raised.value)


def test_the_arguments_of_commands_from_pillar_are_not_logged(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "saltext_estate")
    command = [sys.executable, "-c", "print('grant')", "-u", "admin:s3cret"]
    path_keys = ("config_file", "grant_file", "state_dir", "token_file")
    settings = {**REQUIRED_SETTINGS, **{key: str(tmp_path / key) for key in path_keys}}
    agent = pillar.load({"deployd": {**settings, "status_command": command}})
    assert mint_grant(command, "a") == "grant"
    assert run_status_command(agent) == ("grant", "")
    assert sys.executable in caplog.text
    assert "s3cret" not in caplog.text
