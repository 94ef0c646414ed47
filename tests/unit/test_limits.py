"""What docs/reference/limits.md promises."""

import os
import sys
from types import SimpleNamespace

import pytest
import requests

from saltext_estate.core.config import safe_yaml, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import FileSources
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.host import Host
from saltext_estate.estate.config import EstateConfig
from saltext_estate.estate.plan import plan_file
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.config import definitions
from saltext_estate.infralib.executors.argocd.connection import Cluster
from saltext_estate.infralib.templating import goyaml
from saltext_estate.nodegrid.inventory import netbox, yaml_reader
from saltext_estate.nodegrid.inventory.model import Inventory

LOCAL_FILES = FileSources({}, "base")
TEXT = "a:\n  b: Zürich\n  c: |\n    one\n    two\n"


def make_oversized_file(path, mebibytes):
    """Create a sparse file that is one byte larger than ``mebibytes``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(mebibytes * 2**20 + 1)
    return path


def read_kubeconfig(path):
    settings = SimpleNamespace(kubeconfig=str(path), timeouts=SimpleNamespace(sync=1))
    return Cluster(settings, None, SimpleNamespace(cluster=None), path.parent, set()).ensure_kubeconfig()


def read_template(path):
    deployd_pillar = {"version": "1.0.0", "env_id": "e", "site": "s", "base_url": "https://example.org"}
    deployd_pillar["config_template"] = "salt://t"
    Host(
        {"deployd": deployd_pillar}, "h", path.parent, {"cp.cache_file": lambda *_: str(path)}
    ).validate_pillar()


def read_ca(path):
    file_io.check_ca_file(str(path))


FILE_READERS = {
    "manifest": (lambda path: LOCAL_FILES.read_text(str(path)), 16),
    "infralib": (
        lambda path: definitions.load_from_file(LOCAL_FILES, str(path), None, Diagnostics(), None),
        16,
    ),
    "plan": (lambda path: plan_file.read(path, b""), 256),
    "kubeconfig": (read_kubeconfig, 16),
    "ca": (read_ca, 16),
}
YAML_READERS = {
    "manifest": safe_yaml.parse_documents,
    "infralib": goyaml.parse_all,
    "inventory": lambda text, name: yaml_reader.read_yaml(
        file_io.DecodedText(text, True), name, Inventory(), Diagnostics(), with_devices=True
    ),
}


@pytest.mark.parametrize(("read", "limit"), FILE_READERS.values(), ids=FILE_READERS)
def test_a_file_beyond_its_limit_or_without_an_end_is_refused(tmp_path, read, limit):
    with pytest.raises(InputError, match=f"big is larger than {limit} MiB"):
        read(make_oversized_file(tmp_path / "big", limit))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "zero").symlink_to("/dev/zero")
    for name in ("pipe", "zero"):
        with pytest.raises(InputError, match=f"{name} is not a regular file"):
            read(tmp_path / name)


def test_a_template_beyond_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="deployd:config_template: salt://t is larger than 16 MiB"):
        read_template(make_oversized_file(tmp_path / "t", 16))


def test_the_files_beside_an_infralib_config_have_limits(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text("prefix: a\n")
    for name in "ab":
        make_oversized_file(tmp_path / "config" / name, 128)
    with pytest.raises(InputError, match=r"config/b, the files .* larger than 256 MiB"):
        FILE_READERS["infralib"][0](tmp_path / "config.yaml")
    file_server = FileSources(
        {"cp.list_master": lambda _, prefix: [f"{prefix}{number}" for number in range(5001)]}, "base"
    )
    monkeypatch.setattr(file_server, "read_text", lambda _: "prefix: a\n")
    with pytest.raises(InputError, match="salt://a/ has 10,002 files for Infralib, and the limit is 10,000"):
        definitions.load_from_file(file_server, "salt://a/config.yaml", None, Diagnostics(), None)


def test_an_endless_answer_from_netbox_is_cut_off():
    class Endless(requests.adapters.HTTPAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code = 200
            response.raw = SimpleNamespace(read=bytes, close=lambda: None)
            return response

    with netbox._Session(None, Deadline(30)) as session:
        session.mount("http://", Endless())
        with pytest.raises(ValueError, match="larger than 64 MiB"):
            session.get("http://127.0.0.1/")


def nested_aliases(levels, width, first="x"):
    """Return YAML in which each level is a list of ``width`` aliases of the level before."""
    lines = (
        f"a{number}: &a{number} [{', '.join([f'*a{number - 1}'] * width)}]\n" for number in range(1, levels)
    )
    return f"a0: &a0 {first}\n{''.join(lines)}"


@pytest.mark.parametrize("read", YAML_READERS.values(), ids=YAML_READERS)
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (nested_aliases(10, 10), "more than 500,000 keys and values"),
        (nested_aliases(4, 20, "x" * 10_000), "more than 500,000 keys and values"),
        (nested_aliases(200, 1), "levels deep"),
        ("[" * 100_000, "levels deep"),
        ("a: &a [*a]", "inside its own anchor"),
        ("a:\n\tb: 1\n", "indented with a tab"),
        ("a:\n\xa0\xa0b: 1\n", "non-breaking"),
        ("a:\xa0b\n", "non-breaking"),
        ("a: 1\nb:\xa02\nc: 3\n", "non-breaking"),
        ("a: b\u200b\n", "invisible"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_yaml_that_would_explode_or_be_misread_is_refused(read, text, problem):
    with pytest.raises(InputError, match=rf"^f, line \d+: .*{problem}"):
        read(text, "f")


def test_a_non_breaking_space_that_is_meant_stays():
    assert safe_yaml.parse_mapping('a: 5\xa0kg\nb: "\xa0"\n', "f") == {"a": "5\xa0kg", "b": "\xa0"}


def test_pillar_has_limits():
    wide = [0]
    deep = [0]
    for _ in range(9):
        wide = [wide] * 1000
    for _ in range(101):
        deep = [deep]
    for value, problem in ((wide, "500,000 values"), (deep, "100 levels")):
        with pytest.raises(InputError, match=f"^pillar estate: .* more than {problem}"):
            validation.load_or_raise(EstateConfig, {"stages": value}, "estate")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert file_io.decode_text(TEXT.replace("\n", newline).encode(encoding), "f") == TEXT


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_empty_text(data):
    assert file_io.decode_text(data, "f") == ""


@pytest.mark.parametrize("data", [TEXT.encode("utf-16-le"), "a: b\n".encode("utf-16-be"), b"a\x81b\xfc"])
def test_an_unknown_encoding_is_refused(data):
    with pytest.raises(InputError, match="f is not text in a known encoding"):
        file_io.decode_text(data, "f")


def test_windows_1252_that_resembles_utf8_in_places_is_read():
    text = "a: IRMÃ\N{EN DASH}Genève\n"
    assert file_io.decode_text(text.encode("cp1252"), "f") == text


@pytest.mark.parametrize(
    "text",
    [
        "# Zürich\n/settings/local_accounts/bob password=Grüezi\n",
        "a: Zürich\nurl: https://me:Grüezi@example.org/\n",
        "stringData:\n  login: Grüezi\n",
        "dbPassword: |\n  Grüezi\n",
        "- name: API_TOKEN\n  value: Grüezi\n",
    ],
)
def test_a_secret_outside_ascii_needs_a_unicode_file(text):
    assert file_io.decode_text(text.encode(), "f") == text
    with pytest.raises(InputError, match=r"^f, line 2: a secret outside ASCII"):
        file_io.decode_text(text.encode("cp1252"), "f")
    ascii_secret = text.replace("Grüezi", "Hello") + "site: Zürich\n"
    assert file_io.decode_text(ascii_secret.encode("cp1252"), "f") == ascii_secret


def test_a_missing_decoder_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "bs4", None)
    with pytest.raises(EstateError, match="f needs the Python package beautifulsoup4"):
        file_io.decode_text(b"a", "f")


@pytest.mark.parametrize("read", [read_kubeconfig, read_template, read_ca])
def test_what_another_program_reads_may_not_be_utf16(tmp_path, read):
    file = tmp_path / "f"
    file.write_text("a: -----BEGIN \r\n", "utf-8-sig")
    read(file)
    file.write_text("a: -----BEGIN \r\n", "utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        read(file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_ca_from_windows_joins_the_bundle_as_plain_pem(tmp_path, encoding):
    files = {"ca-certificates/a.pem": "-----BEGIN X\r\n".encode(encoding)}
    account = SimpleNamespace(definition=SimpleNamespace(files=files), folder=tmp_path)
    assert Account._ca_bundle.func(account).read_bytes().endswith(b"\n-----BEGIN X\n")


@pytest.mark.parametrize("entry", ["  c{}: {{host: h}}\n", "  - {{id: c{}}}\n"])
def test_devices_are_counted_before_they_are_built(monkeypatch, entry):
    monkeypatch.setattr(yaml_reader, "MAX_DEVICES", 3)
    lines = ["defaults: {port: 22}\ndevices:\n", *map(entry.format, range(4))]
    inventory = yaml_reader._YamlParser(file_io.DecodedText("".join(lines[:-1]), True), "f").parse()
    assert len(inventory["devices"]) == 3
    with pytest.raises(InputError, match="f, line 6: an inventory holds at most 3 devices"):
        yaml_reader._YamlParser(file_io.DecodedText("".join(lines), True), "f").parse()
