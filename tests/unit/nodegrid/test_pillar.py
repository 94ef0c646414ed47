"""Validation of pillar ``proxy`` and ``nodegrid``."""

import pytest
import salt.utils.yaml

from saltext_estate.estate.pillar_checks.validate import validate_pillar

PROXY = "proxy: {proxytype: nodegrid, host: h, username: admin, password: s3cret"


def validate_yaml(text, resolve=None):
    return validate_pillar(salt.utils.yaml.safe_load(text), resolve)


def test_every_error_comes_at_once_with_its_key():
    assert validate_yaml("""
        proxy: {proxytype: nodegrid, host: h, usrname: a, port: 70000, host_keys: no, timeouts: {comand: 1}}
        nodegrid:
          rollback_timeout: yes
          settings:
            date_and_time: {zone: , server: 1.10}
            /system/about: {a: b}
          licenses: [""]
          prune: [services]
    """)["errors"] == [
        "pillar proxy:username: this key is required.",
        "pillar proxy:port: need a number less than or equal to 65535.",
        "pillar proxy:host_keys: need 'accept-new', 'strict' or 'ignore'.",
        "pillar proxy:timeouts:comand: unknown key. Did you mean command?",
        "pillar proxy:usrname: unknown key. Did you mean username?",
        "pillar nodegrid:rollback_timeout: got a boolean, need a number.",
        'pillar nodegrid:settings:date_and_time:zone: the key is empty. Write "" to clear the field, or '
        "remove the key.",
        "pillar nodegrid:settings:date_and_time:server: got the number 1.1, need text. YAML reads 1.10 as "
        '1.1, so quote it: "1.10".',
        "pillar nodegrid:settings:/system/about: need a path below /settings, "
        "such as /settings/date_and_time.",
        "pillar nodegrid:prune:0: only a firewall chain or the auth servers, "
        "declared as a list, can be pruned, and /settings/local_accounts, /settings/authorization, "
        "/settings/authorization/*/devices and /settings/snmp/v1_v2_v3.",
        "pillar nodegrid:licenses:0: the licence key is empty.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("proxy: {proxytype: nodgrid}", "Did you mean nodegrid?"),
        ("proxy: {proxytype: nodegrid, host: h, username: a}", "need password or key_file"),
        (PROXY + ", previous: {pasword: x}}", "Did you mean password?"),
        (PROXY + ", previous: {password: 12.50}}", "YAML read this secret as a number"),
        (PROXY + ", previous: {password: 0600}}", "YAML read this secret as a number"),
        (PROXY + "x,s3cret}", "pillar proxy: a key with no value follows a secret"),
        ("nodegrid: {settings: {local_accounts/a: {password: x,s3cret}}}", "follows a secret"),
        (PROXY + ", jump_host: '-oProxyCommand=x'}", "need [user@]host[:port]"),
        ("nodegrid: [a]", "need a mapping"),
        ("nodegrid: {licenses: ABCDE}", "need a list"),
        ("nodegrid: {settings: {snmp: {system: {syscontact: a}}}}", "Write the whole path as one key"),
        ("nodegrid: {settings: {hosts/a: {x: 1}, /settings/hosts/a/: {x: 2}}}", "also declared at"),
        ("nodegrid: {settings: {hosts/a: {x: 1}}, absent: [hosts/a]}", "Keep one of the two"),
        ("nodegrid: {settings: {local_accounts: [{password: s3cret}]}}", "need the field username"),
        ("nodegrid: {settings: {snmp/v1_v2_v3/s3cret_default: {oid: }}}", "********_default:oid"),
        ('nodegrid: {settings: {local_accounts/a: {password: "s3cret\\n"}}}', "line break"),
        ("_errors: [Rendering SLS 'a' failed]", "Rendering SLS 'a' failed"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(text, message):
    (error,) = validate_yaml(text)["errors"]
    assert message in error
    assert "s3cret" not in error
    assert "12.5" not in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodegrid: {prune: []}", "only where proxy:proxytype is nodegrid"),
        (PROXY + ", multiprocessing: False}", "configuration file"),
    ],
)
def test_a_likely_mistake_is_a_warning(text, message):
    report = validate_yaml(text)
    assert report["errors"] == []
    assert message in report["warnings"][0]


def failing_resolver(address):
    raise RuntimeError("token s3cret refused")


@pytest.mark.parametrize(
    ("resolve", "message"),
    [
        (lambda _: None, "resolves to nothing"),
        (lambda address: address, "does not have"),
        (lambda _: 600, "holds a number, not text"),
        (failing_resolver, "raised RuntimeError."),
    ],
)
def test_an_sdb_address_must_lead_to_a_value(resolve, message):
    (error,) = validate_yaml(
        "proxy: {proxytype: nodegrid, host: h, username: a, password: 'sdb://v/k'}", resolve
    )["errors"]
    assert error.startswith("pillar proxy:password: sdb://v/k ")
    assert message in error
    assert "s3cret" not in error


def test_other_proxies_and_empty_keys_are_fine():
    assert validate_yaml("proxy: {proxytype: napalm}\nnodegrid_notes: x")["errors"] == []
    assert validate_yaml(PROXY + "}\nnodegrid: {settings: , absent: }")["errors"] == []
