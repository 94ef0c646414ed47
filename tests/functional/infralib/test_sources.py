"""Which source and release a module gets, the order that follows from it, and the tool for a takeover."""

import random
import shutil

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.infralib.clouds import common
from saltext_estate.infralib.sources import git, repositories
from tests.functional.infralib.testbed import step_statuses, terraform_step, thing_module

FIRST_RELEASE = {"providers/base.tf": modules.BASE_TF, **thing_module()}


def test_a_source_that_changes_its_address_skips_no_release(bed):
    bed.declare(terraform_step("one", approve="never"))
    bed.run()
    url = bed.release("v1.0.0", FIRST_RELEASE, name="mirror")
    for number in (1, 2):
        bed.release(f"v1.{number}.0", thing_module(defaults=f"value: {number}"), name="mirror")
    bed.pillar["sources"] = [bed.source(url)]
    assert (bed.run()["summary"], bed.versions("one")) == ("1 unchanged", {"a": "v1.0.0"})
    bed.started()
    bed.update()
    assert (bed.started().count("t-one apply"), bed.things("one")) == (2, {"a": 2})


def test_another_address_allows_no_downgrade(bed):
    bed.release("v1.1.0")
    bed.run()
    bed.pillar["sources"] = [bed.source(f"{bed.url}.git")]
    bed.pillar["steps"][0]["modules"][0]["version"] = "v1.0.0"
    with pytest.raises(CommandExecutionError, match="cannot be downgraded"):
        bed.run()


def test_a_new_source_without_the_applied_release_needs_a_version(bed):
    bed.run()
    bed.pillar["sources"] = [bed.source(bed.release("v3.0.0", FIRST_RELEASE, name="fork"))]
    with pytest.raises(CommandExecutionError, match=r"applied at v1\.0\.0 from .* has no such release"):
        bed.run()
    bed.pillar["steps"][0]["modules"][0]["version"] = "v3.0.0"
    assert (bed.run()["status"], bed.versions("one")) == ("ok", {"a": "v3.0.0"})


def test_first_installs_and_updates_go_in_the_order_of_the_config(bed):
    def list_started_steps():
        return [line.split()[0] for line in bed.started()]

    bed.declare(*(terraform_step(name, approve="never") for name in ("z", "a")))
    bed.run()
    first_install = list_started_steps()
    bed.release("v1.1.0", thing_module(defaults="value: 2"))
    bed.update()
    for started in (first_install, list_started_steps()):
        assert (started[0], started) == ("t-z", sorted(started, reverse=True))


def test_an_update_installs_a_module_that_was_never_applied(bed):
    bed.declare(terraform_step("one"))
    bed.pillar["steps"][0]["modules"][0]["version"] = "v1.0.0"
    bed.run()
    bed.release("v1.1.0")
    bed.pillar["steps"].append(terraform_step("two", {"value": "new"}))
    bed.update()
    assert (bed.things("two"), bed.versions("one")) == ({"a": "new"}, {"a": "v1.0.0"})


def test_a_relative_source_starts_beside_the_config_and_a_takeover_names_that_folder(bed):
    for path, text in FIRST_RELEASE.items():
        bed.write(f"local/{path}", text)
    bed.pillar["sources"] = [{"url": "./local"}]
    assert bed.run()["summary"] == "1 applied"
    bed.use_bucket_config()
    with pytest.raises(CommandExecutionError, match=r"source_root: the source ./local needs a folder"):
        bed.plan()
    bed.pillar["source_root"] = str(bed.folder / "root")
    assert bed.plan()["status"] == "ok"


def test_a_takeover_does_not_swap_the_tool(bed, monkeypatch):
    bed.run()
    bed.use_bucket_config()
    key = bed.cloud.state_key("t-one")
    state = bed.stored(key)
    programs = bed.folder / "bin"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setattr(commands, "find_program", lambda name: shutil.which(name, path=programs))
    (programs / "tofu").symlink_to(bed.pillar.pop("tool"))
    assert bed.plan()["status"] == "ok"  # a state with only built-in resources does not tell

    def write_state_with(tool):
        host = ".".join(("registry", tool, "io" if tool == "terraform" else "org"))
        bed.cloud.put(key, state.replace("terraform.io/builtin", f"{host}/hashicorp").encode())

    write_state_with("terraform")
    with pytest.raises(CommandExecutionError, match="Terraform wrote its state, and OpenTofu would now be"):
        bed.run()
    (programs / "terraform").symlink_to(programs / "tofu")
    write_state_with("opentofu")
    bed.started()
    with pytest.raises(CommandExecutionError, match=r"OpenTofu wrote its state.*enable_opentofu: true"):
        bed.run()
    with pytest.raises(CommandExecutionError, match="OpenTofu wrote its state"):
        bed.destroy("t")
    assert bed.started() == []


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_source_with_too_many_files_is_refused(bed, monkeypatch, is_folder):
    if is_folder:
        bed.pillar["sources"] = [{"url": str(bed.forge.folder / "modules.git")}]
    monkeypatch.setattr(repositories, "MAX_FILES", 4)
    with pytest.raises(CommandExecutionError, match=r"has 5 files .* The limits are 4 files"):
        bed.run()
    assert bed.server.writes == []


def test_a_fetch_stops_at_its_limit(bed, monkeypatch):
    bed.release("v1.1.0", {"large": random.Random(1).randbytes(2**21).hex()})
    monkeypatch.setattr(git, "MAX_FETCH_BYTES", 2**20)
    with pytest.raises(CommandExecutionError, match="larger than 1 MiB, the limit of a fetch"):
        bed.render()


def test_an_object_past_the_limit_is_neither_read_nor_written(any_bed, monkeypatch):
    assert step_statuses(any_bed.run()) == {"one": "applied"}
    any_bed.cloud.put("state.yaml", b"#" * (2**20 + 1))
    monkeypatch.setattr(common, "MAX_OBJECT_BYTES", 2**20)
    with pytest.raises(CommandExecutionError, match=r"state\.yaml is larger than 1 MiB"):
        any_bed.plan()
    with pytest.raises(EstateError, match="larger than 1 MiB"):
        any_bed.cloud.put("other", b"#" * (2**20 + 1))
