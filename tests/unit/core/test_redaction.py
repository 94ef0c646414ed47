"""Secrets are masked by origin, by name and inside URLs, and nothing else is."""

import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import SecretStr

from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import MASK, Redactor, is_secret_name, mask_urls, scrub, url_passwords

SECRET_NAMES = """
    etcd-s3-secret-key etcd-s3-access-key secretKey AWS_SECRET_ACCESS_KEY PGPASSWORD adminPassword DB_PASS
    agent-token clientSecret apiKey APIKey private_key tls.key enable_password SECRET_KEY_BASE psk
    sim-1_personal_identification_number GOOGLE_CREDENTIALS client-key-data password2 joinKey
"""
HARMLESS_NAMES = """
    power_control_key key topologyKey public_key secretName existingSecret imagePullSecrets tokenTTL
    cloudCredentialSecretName password_file secretKeyRef bypass mapping AWS_ACCESS_KEY_ID passthrough
    external-secrets clusterSecretStore TOKEN_URI access_token_validity max_password_age
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", HARMLESS_NAMES.split())
def test_harmless_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize("password", ["plain", "a/b", "a@b", "a#b", "a?b", "/a:b@c/", "12/ab", "1234", 'a"b'])
@pytest.mark.parametrize(
    "host", ["proxy", "proxy:3128", "proxy.example.com/path", "192.0.2.1", "[2001:db8::1]:80"]
)
def test_a_url_password_is_masked_whatever_it_holds(password, host):
    text = f"cannot reach http://bob.lee:{password}@{host} today, ask ops@example.com"
    assert mask_urls(text) == f"cannot reach http://bob.lee:{MASK}@{host} today, ask ops@example.com"
    assert url_passwords(text) == [password]


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_proxy_password_is_masked(password):
    assume("://" not in f":{password}")  # that starts the next URL
    assert mask_urls(f"http://bob:{password}@proxy:3128") == f"http://bob:{MASK}@proxy:3128"


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/a:b@c",
        "oci://registry:5000/image@sha256:12ab",
        "https://npm:4873/package@1.2.3",
        "ssh://git@example.com:22/repo.git",
        "https://[2001:db8::1]:8443/a@b",
        "https://bob@example.com/repo",
        '{"url":"http://example.com:80","mail":"me@example.com"}',
    ],
)
def test_a_url_without_a_password_stays(url):
    assert mask_urls(url) == url


def test_each_url_of_a_list_is_masked_and_so_is_a_token_in_place_of_the_user():
    text = f"https://a:2379,https://me@corp.com:x/y@b,https://{'t' * 24}@c/repo"
    assert mask_urls(text) == f"https://a:2379,https://me@corp.com:{MASK}@b,https://{MASK}@c/repo"


@pytest.mark.parametrize("unit", ["://", "a://b:", "a", "a=", "a.", "--a ", "- ", '"', "A", "://u:1/@1-"])
def test_a_long_harmless_text_comes_back_whole(unit):
    text = unit * 50_000 + "\n"
    assert Redactor().mask_data(text) == text


@pytest.mark.parametrize(
    "encode",
    [
        str,
        quote,
        quote_plus,
        lambda text: json.dumps(text)[1:-1],
        lambda text: repr(text)[1:-1],
        lambda text: shlex.quote(text)[1:-1],
        lambda text: base64.b64encode(text.encode()).decode(),
    ],
)
def test_a_known_secret_is_masked_in_each_encoding(encode):
    secret = "p/ä \"s'\\&"
    assert scrub(f"got {encode(secret)}.", [secret]) == f"got {MASK}."
    assert Redactor([SecretStr(secret)]).mask_text(f"got {encode(secret)}.") == f"got {MASK}."


def test_no_part_of_overlapping_or_multi_line_secrets_is_left():
    assert scrub("<abcdef>", ["abcd", "cdef", ""]) == f"<{MASK}>"
    assert scrub("at: second line", ["first line\n  second line\n"]) == f"at: {MASK}"


def test_a_very_short_secret_is_masked_only_as_a_whole_value():
    assert Redactor(["1"]).mask_data(["1", 1, "1 of 12", True]) == [MASK, MASK, "1 of 12", True]


@pytest.mark.parametrize(
    "template",
    [
        "run --token {} --server x",
        "run --token={} --server x",
        "A=1 DB_PASSWORD='{}' run",
        'body {{"clientSecret": "{}", "a": "b"}}',
        "https://example.com/?a=1&token={}",
        "HTTPS_PROXY=bob:{}@proxy:3128 run",
    ],
)
def test_an_assignment_in_text_is_masked_by_its_name(template):
    assert Redactor().mask_text(template.format("s3/cret")) == template.format(MASK)


def test_nested_data_is_masked_by_name():
    def document(secret):
        return {
            "config": {"etcd-s3-secret-key": secret, "etcd-s3-bucket": "backups", "secrets-encryption": True},
            "env": [
                {"name": "API_TOKEN", "value": secret},
                {"name": "HTTPS_PROXY", "value": f"bob:{secret}@proxy:3128"},
                {"name": "REGION", "value": "eu"},
            ],
            "args": [f"--token={secret}", "--password", secret, "v=2"],
            "passwords": {"admin": secret, "guest": ""},
            "token-service": {"replicas": 2},
            "manifest": f"user: bob\npassword: {secret}\n",
        }

    assert Redactor().mask_data(document("s3 cret")) == document(MASK)


@pytest.mark.parametrize(
    "template",
    [
        "[Global]\nuser = bob\npassword = {}\nport = 443\n",
        "env:\n- name: DB_PASSWORD\n  value: {}\n- name: REGION\n  value: eu\n",
        "values: |\n  token: |-\n    {}\n  replicas: 2\n",
    ],
)
def test_a_secret_in_an_embedded_file_is_masked(template):
    assert Redactor().mask_data(template.format("s3 cret")) == template.format(MASK)


@pytest.mark.parametrize("template", ["bob:{}@proxy:3128", "http://bob.smith:{}@proxy.example.com"])
@pytest.mark.parametrize("password", ["plain", "2024/ab", "a b"])
def test_a_change_to_a_proxy_variable_hides_its_password(template, password):
    old = {"env": [{"name": "HTTPS_PROXY", "value": template.format(password)}]}
    new = {"env": [{"name": "HTTPS_PROXY", "value": "http://bob@proxy:3128"}]}
    assert Redactor().mask_changes(diff.compare(old, new), old, new) == {
        "env[0].value": {"old": template.format(MASK), "new": "http://bob@proxy:3128"}
    }


def test_a_whole_return_loses_known_secrets_but_keeps_its_own_keys():
    redactor = Redactor(["changes"])
    answer = {"changes": {'a["changes"]': ["changes", "other"]}, "token": "kept"}
    assert redactor.with_secrets("other").mask_known_secrets(answer) == {
        "changes": {f'a["{MASK}"]': [MASK, MASK]},
        "token": "kept",
    }
    assert not redactor.contains_secret("other")


def test_a_system_can_extend_the_name_rule_and_exempt_from_it():
    redactor = Redactor(is_secret=lambda name: name == "seed" or (name != "pin" and is_secret_name(name)))
    assert redactor.mask_data({"seed": "a", "pin": "b", "token": "c"}) == {
        "seed": MASK,
        "pin": "b",
        "token": MASK,
    }


def test_a_change_is_masked_on_both_sides():
    declared = {"dsn": "sdb://vault/dsn", "env": [{"name": "TOKEN", "value": "new"}], "size": 2}
    resolved = {**declared, "dsn": "from-vault"}
    live = {"dsn": "the-previous", "env": [{"name": "TOKEN", "value": "old"}], "size": 1, "password": "gone"}
    redactor = Redactor()
    redactor.add_resolved(declared, resolved)
    assert redactor.mask_changes(diff.compare(live, resolved), live, resolved) == {
        "dsn": {"old": MASK, "new": MASK},
        "env[0].value": {"old": MASK, "new": MASK},
        "size": {"old": 1, "new": 2},
        "password": {"old": MASK, "new": None},
    }
