"""The order of a new item's fields, checked against every dependency in the emulator's catalog."""

import random

import pytest

from estate_lab.nodegrid.settings.catalog import firmware
from saltext_estate.nodegrid.settings import planner
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings
from saltext_estate.nodegrid.settings.text import dependencies
from saltext_estate.nodegrid.settings.text.export import Export

TASK = "/settings/scheduler/new"


def item_pages(node, is_in_item=False):
    """Yield the description of each page that belongs to an item of a list."""
    for variant in node.variants.values() or [node]:
        if is_in_item and variant.fields:
            yield variant
        for child in variant.children.values():
            yield from item_pages(child, is_in_item)
        if variant.item:
            yield from item_pages(variant.item, is_in_item=True)


@pytest.mark.parametrize("seed", range(5))
def test_each_field_follows_the_one_that_enables_it(seed):
    pairs = set()
    for page in item_pages(firmware.describe_settings("NSR", "5.8.2")):
        order = dependencies.guess_order(random.Random(seed).sample(list(page.fields), len(page.fields)))
        for field in page.fields.values():
            for controller in filter(None, (field.controller, page.variant_field)):
                if controller != field.name:
                    pairs.add((controller, field.name, order.index(controller) < order.index(field.name)))
    assert len(pairs) > 200
    assert [pair for pair in pairs if not pair[2]] == []


@pytest.mark.parametrize(
    ("export", "has_device_order"),
    [("", True), ("/settings/scheduler/old notify=no\n#/settings/scheduler/old enable_mail=no", False)],
    ids=["backup", "similar item"],
)
def test_an_order_that_a_device_has_shown_outranks_the_guess(export, has_device_order):
    page = {name: DeclaredValue("yes", "") for name in ("notify", "enable_mail")}
    desired = DesiredSettings({TASK: page}, has_device_order=has_device_order)
    (edit,) = planner.make_plan(desired, Export(export), "admin").edits
    assert list(edit.to_send) == ["notify", "enable_mail"]


def test_a_field_is_disabled_through_the_field_that_enables_it():
    assert dependencies.disabling_field("data_string_1", {"data_logging": "no"}) == "data_logging"
    assert dependencies.disabling_field("credential", {"ssh_and_telnet": "no", "ipmi": "yes"}) is None
