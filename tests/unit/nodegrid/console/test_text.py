"""Prompts, errors, terminal output, arguments and secrets, without a device."""

from types import SimpleNamespace

import pytest
import salt.utils.args

from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.console import logs, outlets, pillar_keys
from saltext_estate.nodegrid.console.equipment import patterns
from saltext_estate.nodegrid.console.known_secrets import KnownSecrets
from saltext_estate.nodegrid.console.request import ConsoleRequest
from saltext_estate.nodegrid.transport import screen

LINES_BY_KIND = {
    "command": [
        *("r1>", "r1(config-if)#", "RP/0/RSP0/CPU0:r1#", "admin@fw(active)> ", "root@:RE:0% ", "<core-1>"),
        *(
            "FG100 (global) # ",
            "[admin@gw /]# ",
            "[admin@MikroTik] > ",
            "rommon 1 > ",
            "=> ",
            "pi@pi:~ $ ",
            "# ",
        ),
    ],
    "username": ["Username: ", "r1 login: ", "User Name:", "Amnesiac login:"],
    "password": ["Password: ", "[sudo] password for bob: ", "bob@host's password:", "New password:"],
    "pager": [
        *(" --More-- ", "--More--(45%)", "---(more 12%)---", "<--- More --->", "  ---- More ----", "(END)"),
        *("-- MORE --, next page: Space, next line: Enter, quit: Control-C", "lines 1-23", "-- more --:"),
    ],
    "question": [
        *("Proceed with reload? [confirm]", "Destination filename [startup-config]? ", "Continue? [Y/n] "),
        *("Reboot the system ? [yes,no] (no) ", "Save? [yes/no]: ", "Are you sure? (yes, no)  :"),
    ],
    "idle": ["Press RETURN to get started.\n\n", "Please press Enter to activate this console."],
    None: [
        "Last login: ",
        "########",
        "Copying 45%",
        "Building configuration...",
        "r1#reload",
        "r1#\n",
        "[OK]",
    ],
}


@pytest.mark.parametrize(("kind", "lines"), LINES_BY_KIND.items())
def test_prompts_of_common_equipment(kind, lines):
    prompts = {line: patterns.PromptMatcher(None).find(f"output\n{line}") for line in lines}
    assert {line: prompt and prompt.kind for line, prompt in prompts.items()} == dict.fromkeys(lines, kind)


def test_a_prompt_pattern_replaces_the_usual_shapes():
    for pattern in ("Select:", "Select: $", "Select:$"):
        matcher = patterns.PromptMatcher(pattern)
        assert matcher.find("\nMenu Select: ").kind == "command"
        assert (matcher.find("\nr1#"), matcher.find("\nSelect: one")) == (None, None)


def test_configuration_modes():
    matcher = patterns.PromptMatcher(None)
    matcher.known_prompts.add("<r1>")
    screens = ["r1(config-if)#", "[edit system]\nbob@r1# ", "[r1-vlan7]", "r1#", "[edit]\nbob@r1> ", "<r1>"]
    assert [matcher.find(text).is_config_mode for text in screens] == [True] * 3 + [False] * 3


def test_an_error_counts_only_at_the_ends_of_the_output():
    assert patterns.find_error("    ^\n% Invalid input detected") == "% Invalid input detected"
    assert patterns.find_error("1\n2\n3\n4\nerror: commit failed") == "error: commit failed"
    assert patterns.find_error("1\n2\n3\nError: in a log\n5\n6\n7") is None
    assert patterns.find_error("0 input errors\n% Generating keys") is None
    assert patterns.find_error("Error: fine\nNAK 7", "^NAK") == "NAK 7"


def test_a_logout_never_saves():
    questions = {
        "Uncommitted changes found, commit them before exiting(yes/no/cancel)? [cancel]:": "no",
        "Exit with uncommitted changes? [yes,no] (yes)": "yes",
        "Do you want to save current configuration [y/n]?": "n",
        "Erase the flash? [confirm]": None,
    }
    assert {text: patterns.answer_logout_question(text) for text in questions} == questions


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("a\r\r\n\x1b[1;32mb\x1b[0m\a\x00", "a\nb"),
        ("--More--\r\x1b[Kline", "line"),
        ("ab\b \bc", "ac"),
        ("More\x1b[4D    \x1b[4Dline", "line"),
        ("x\x1b[24;5Hy\x1bEz\x1b[0", "x   y\nz"),
        ("\x1b[99999999999Cx", " " * 1000 + "x"),
    ],
    ids=range(6),
)
def test_output_is_what_a_terminal_shows(raw, shown):
    assert screen.render(raw) == shown


@pytest.mark.parametrize(
    ("argument", "commands"),
    [
        ("show run | include a: b", ["show run | include a: b"]),
        ("description rack #4", ["description rack #4"]),
        ("conf t\r\n\r\n  description a, b\r\n", ["conf t", "description a, b"]),
        ("""[reload, "yes", ""]""", ["reload", "yes", ""]),
    ],
)
def test_commands_survive_salts_argument_parsing(argument, commands):
    (parsed,), _ = salt.utils.args.parse_input([argument], condition=False)
    assert ConsoleRequest.parse(parsed).commands == commands


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either commands or steps"),
        ({"commands": " \n"}, "need from 1 to 10000"),
        ({"commands": ["reload", True]}, "command 2: got a boolean"),
        ({"commands": salt.utils.args.yamlify_arg("description a: b #4")}, "YAML read this as a mapping"),
        ({"commands": [{"description a": "b"}]}, "command 1: YAML read this as a mapping"),
        ({"commands": "a\nb\x05c."}, "command 2: .* would act as a key press"),
        ({"commands": ["a\nb"]}, "would act as a key press"),
        ({"commands": "a" * 4001}, "longer than 4000"),
        ({"commands": "a", "prompt": "r1(config"}, "^prompt: need a regular expression"),
        ({"commands": "a", "prompt": "#?"}, "matches empty text"),
        ({"commands": "a", "timeout": 0}, "^timeout: need a number greater than 0"),
        ({"commands": "a", "test": "maybe"}, "test: need True or False"),
        ({"steps": [{"sent": "a"}]}, "step 1: sent: unknown key. Did you mean send"),
        ({"steps": [{"send": "a", "key": "esc"}]}, "a step needs one of"),
        ({"steps": [{"send": "\x03"}]}, "would act as a key press"),
        ({"steps": [{"key": "break"}]}, "need a key such as ctrl-b"),
        ({"steps": [{"send": "a", "expect": "b", "repeat": True}]}, "repeat needs key or type"),
        ({"steps": [{"send": "a"}, {"secret": "sdb://a/b"}]}, "step 2: a secret needs the step before"),
    ],
)
def test_a_bad_request_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ConsoleRequest.parse(**arguments)


def test_a_ports_keys_override_the_defaults_one_by_one():
    defaults = {"username": "netops", "password": "sdb://vault/a", "timeout": 5}
    pillar = {
        "nodegrid": {"console": defaults, "ports": {"ttyS1": {"console": {"password": None, "timeout": 9}}}}
    }
    config = pillar_keys.load_config(pillar, "ttyS1")
    assert (config.username, config.password, config.timeout) == ("netops", None, 9)
    assert pillar_keys.load_config(pillar, "ttyS2").password.get_secret_value() == "sdb://vault/a"


def test_every_secret_in_pillar_is_masked():
    section = {
        "console": {"username": "netops", "password": "lab", "enable_password": "sdb://vault/down"},
        "ports": {"ttyS1": {"password": "two words here", "console": {"password": "sdb://vault/up"}}},
        "settings": {"snmp/v1_v2_v3/commun1ty_default": {"oid": ".1"}, "hosts": {"url": "ftp://a:in-url@b"}},
        "licenses": ["AAAAA-BBBBB"],
    }
    proxy = {"password": "proxy-new", "previous": {"password": "proxy-old"}}
    resolve = {"sdb://vault/up": "from-vault"}.__getitem__
    mask = KnownSecrets(SimpleNamespace(proxy=proxy, pillar={"nodegrid": section}, resolve=resolve)).mask
    secrets = ["lab", "two\nwords he\nre", "from-v \nault", "commun1ty", "in-url", "AAAAA-BBBBB", "proxy-old"]
    assert [mask(f"a {secret} b") for secret in secrets] == ["a ******** b"] * len(secrets)
    assert mask("netops is available") == "netops is available"


def test_an_outlets_state_in_any_wording():
    outputs = {
        "Outlet 3 on on-site-pdu: OFF": "off",
        "on/off\n1 On": "on",
        "1 on\n2 off": "mixed",
        "up": "unknown",
    }
    assert {output: outlets.parse_state(output) for output in outputs} == outputs


def test_events_are_joined_and_sorted():
    text = "<2024-02-02T10:00:00Z> Event ID 200: A us\ner\n<2024-02-01T10:00:00Z> Eve\nnt ID 108: Changed\n"
    assert logs.parse_events(text) == [
        ("2024-02-01T10:00:00Z", 108, "Changed"),
        ("2024-02-02T10:00:00Z", 200, "A user"),
    ]
