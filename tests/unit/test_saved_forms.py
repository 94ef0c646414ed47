"""Pillar, backups and firmware as users really hand them over."""

import json
from types import SimpleNamespace

import jinja2
import pytest
import salt.config
import salt.utils.yaml
from hypothesis import example, given
from hypothesis import strategies as st

from saltext_estate.core.errors import InputError
from saltext_estate.core.output import pillar_files
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from saltext_estate.nodegrid.backup import backup_file
from saltext_estate.nodegrid.firmware import staging
from saltext_estate.nodegrid.fleet.operations import adoption

SLS = "{% set word = 'two' %}\nnote:\n  text: |\n    one\n    {{ word }}\n"


@pytest.fixture
def render_sls(tmp_path):
    """A function that renders the given bytes as a minion's only pillar file."""
    roots = {"root_dir": str(tmp_path), "pillar_roots": {"base": [str(tmp_path)]}, "file_roots": {"base": []}}
    (tmp_path / "master").write_text(json.dumps(roots))
    opts = {**salt.config.master_config(str(tmp_path / "master")), "file_client": "local"}
    (tmp_path / "top.sls").write_text("base: {'*': [a]}")

    def render(data):
        (tmp_path / "a.sls").write_bytes(data)
        return pillar_loader.render_pillar(opts, {"id": "m"}, "m")

    return render


def test_pillar_from_windows_has_no_carriage_return(render_sls):
    assert render_sls(SLS.replace("\n", "\r\n").encode("utf-8-sig"))["note"] == {"text": "one\ntwo\n"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SLS.encode("utf-16"), "a.sls is in UTF-16"),
        (SLS.replace("  ", "\t").encode(), "a.sls, line 3: it is indented with a tab"),
        ("nodegrid:\n\xa0\xa0prune: [a]\n".encode(), "pillar prune: it is indented with non-breaking"),
    ],
    ids=["utf-16", "tab", "non-breaking"],
)
def test_pillar_that_salt_cannot_read_gets_the_cause(render_sls, data, cause):
    assert cause in validate_pillar(render_sls(data), None)["errors"][0]


def test_adopted_pillar_saved_with_a_byte_order_mark_runs_no_jinja(render_sls):
    settings = {
        "/settings/system_preferences": {"banner": "{% if x %}\n{{ 6 * 7 }} {# a #}", "revision_tag": "007"},
        "/settings/devices/{{7}}/access": {"description": "u'22:23'", "on": "no"},
    }
    text = adoption._AdoptedSettings(settings).to_sls()
    for saved in (
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.partition("\n")[2].encode(),
    ):
        assert render_sls(saved)["nodegrid"] == {"settings": settings}


AWKWARD_TEXT = st.text("{}%#\\\"' \n\r\t:-01ay\x85\u2028ü", max_size=12)


@given(AWKWARD_TEXT, AWKWARD_TEXT)
@example("null", "{{{%#}}}")
def test_adopted_text_reads_the_same_with_or_without_jinja(key, value):
    text = pillar_files.format_sls("adopt", {key: pillar_files.QuotedValue(value)})
    assert jinja2.Environment(keep_trailing_newline=True).from_string(text).render() == text
    assert salt.utils.yaml.safe_load(text) == {key: value}


def test_a_backup_survives_an_editor():
    text = backup_file.format_backup({"model": "NSR"}, {"/settings/a": {"b": "c ", "d": ""}})
    assert backup_file.parse_backup("\ufeff" + text.replace("\n", " \r\n"), "f") == backup_file.parse_backup(
        text, "f"
    )


def test_a_firmware_image_has_a_limit(tmp_path):
    image = tmp_path / "a.iso"
    with image.open("wb") as file:
        file.truncate(8 * 2**30 + 1)
    with pytest.raises(InputError, match="firmware:image: salt://a is larger than 8,192 MiB"):
        staging.check_image(SimpleNamespace(image="salt://a"), image)
