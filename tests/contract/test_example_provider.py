"""The contract, for a provider that is not part of the pack."""

import shutil

import pytest

from tests.contract.contract import ProviderContract, RemovalContract, Subject
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("contract of motd")


class Files(Subject):
    system = "motd"
    actions = ("create", "update", "delete")
    rounds = 2

    def __init__(self, estate):
        self.estate = estate
        self.plan_path = estate.folder / "plan.json"
        self.paths = {name: estate.folder / name for name in ("edited", *self.actions)}
        files = {str(path): None if name == "delete" else name for name, path in self.paths.items()}
        estate.add_minion("web", {"motd": {"files": files}})
        self._log = []
        self._seen = self._inodes()

    def _inodes(self):
        return {
            path: path.exists() and (path.stat().st_ino, path.read_text()) for path in self.paths.values()
        }

    def writes(self):
        inodes = self._inodes()
        self._log += [f"motd:web:file:{path}" for path in inodes if inodes[path] != self._seen[path]]
        self._seen = inodes
        return list(self._log)

    def drift(self, action):
        self.writes()
        if action == "create":
            self.paths[action].unlink(missing_ok=True)
        else:
            self.paths[action].write_text("by hand")
        self._seen = self._inodes()

    def edit_pillar(self, rng):
        self.estate.pillar["web"]["motd"]["files"][str(self.paths["edited"])] = f"text {rng.random()}"

    def extend_pillar(self, rng):
        files = self.estate.pillar["web"]["motd"]["files"]
        path = str(self.estate.folder / f"extra-{rng.random()}")
        files[path] = "extra"
        return lambda: files.pop(path)

    def contents(self):
        return {path.name: path.read_text() for path in self.estate.folder.glob("extra-*")}

    def lose_record(self):
        shutil.rmtree(next(self.estate.folder.glob("web/**/estate/records")))

    def start_again(self):
        for action in self.actions:
            self.drift(action)


@pytest.fixture(scope="class")
def subject(example_provider, class_estate):
    return Files(class_estate)


class TestFiles(RemovalContract, ProviderContract):
    subject_class = Files


@pytest.mark.parametrize("name", ["config.py", "provider.py"])
def test_the_manual_shows_this_provider(name):
    source = (ROOT / "tests/example_provider/saltext_estate_motd" / name).read_text()
    assert source in (ROOT / "docs/development/providers.md").read_text()
