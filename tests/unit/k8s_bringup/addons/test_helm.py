"""What is shown of a release's values, and how its manifest is read."""

import re

import pytest

from saltext_estate.core.config.secrets import MASK
from saltext_estate.k8s_bringup.addons.helm import history, releases, repositories
from saltext_estate.k8s_bringup.addons.helm.values import Values
from saltext_estate.k8s_bringup.config import Release

SDB = {"sdb://vault/short": "x7y9", "sdb://vault/number": 4711, "sdb://vault/nested": {"a": "s3cret"}}


def make_values(**declared):
    return Values(Release(chart="a/b", values=declared, show_changes=True), SDB.get)


def test_sdb_values_are_masked_in_old_and_new():
    new = make_values(
        word="sdb://vault/short", code="sdb://vault/number", tree="sdb://vault/nested", tag="v2"
    )
    changes = new.differences({"word": "former", "code": 1234, "tag": "v1"}, [])
    assert changes == {
        "word": {"old": MASK, "new": MASK},
        "code": {"old": MASK, "new": MASK},
        "tag": {"old": "v1", "new": "v2"},
        "tree.a": {"old": None, "new": MASK},
    }


def test_a_value_stays_masked_once_its_address_has_left_pillar():
    former = make_values(word="sdb://vault/short")
    assert make_values().differences({"word": "x7y9"}, former.sdb_paths) == {
        "word": {"old": MASK, "new": None}
    }
    assert make_values(word="plain").differences({"word": "x7y9"}, None) == {
        "word": {"old": MASK, "new": "plain"}
    }


def test_show_changes_shows_no_password():
    changes = make_values(adminPassword="s3cret", site="https://me:s3/cret@h:1").differences({}, [])
    assert [change["new"] for change in changes.values()] == [MASK, f"https://me:{MASK}@h:1"]


def test_an_error_quotes_no_value():
    declared = make_values(word="sdb://vault/short", text='long "text"')
    assert declared.scrub('bad: x7y9, "long \\"text\\""') == f'bad: {MASK}, "{MASK}"'


def test_a_repository_added_by_hand_is_shown_without_its_password():
    entry = {"url": "https://me:s3/cret@charts.example", "password": "other", "caFile": ""}
    assert repositories._redact(entry) == {"url": f"https://me:{MASK}@charts.example", "password": MASK}


@pytest.mark.parametrize("url", ["https://h/a.tgz?X-Amz-Signature=s3cret", "https://me:s3cret@h/a.tgz"])
def test_a_charts_url_is_shown_without_its_credentials(url):
    shown = releases.format_chart(Release.model_construct(chart=url))
    assert shown == re.sub("(X-Amz-Signature=)?s3cret", MASK, url)


def test_a_manifest_is_read_as_helm_reads_it():
    manifest = """
---
# Source: only a comment
---
kind: List
items:
  - {kind: A, metadata: {name: a}, spec: [y, 1e3, 0644, 0o17, 12:30, 2026-01-01, =, "text\xa0"]}
  - {kind: B, metadata: {generateName: b-}}
"""
    (item,) = history.parse_objects({"manifest": manifest})
    assert item["spec"] == [True, 1000, 0o644, 0o17, "12:30", "2026-01-01", "=", "text\xa0"]
