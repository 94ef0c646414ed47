"""A master with an inventory, and workbooks for it."""

import io

import openpyxl
import pytest

from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.inventory import external_pillar

SECRET = "Hunter-Two"
GROUPS = """\
defaults:
  username: root
  proxy: {password: 0042, timeouts: {connect: 5}}
  nodegrid: {licenses: [A]}
groups:
  ams: {gateway: gw-ams, port: 23}
  lab: {port: 24, nodegrid: {licenses: [B]}}
"""


class Master:
    """The options of a master with one inventory, whose files are in ``folder``."""

    def __init__(self, folder):
        self.folder = folder
        self.options = {"groups_file": str(folder / "groups.yaml")}
        self.opts = {"cachedir": str(folder / "cache"), "ext_pillar": [{"nodegrid": self.options}]}
        (folder / "groups.yaml").write_text(GROUPS)

    def write(self, content, name="all.csv"):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.options["file"] = str(self.folder / name)

    def pillar(self, minion):
        return external_pillar.build_pillar(self.opts, self.options, minion)

    def all_pillars(self):
        return {device_id: self.pillar(device_id) for device_id in external_pillar.device_ids(self.opts)}

    def load_error(self):
        with pytest.raises(InputError) as caught:
            external_pillar.device_ids(self.opts)
        assert SECRET not in str(caught.value)
        return str(caught.value).replace(f"{self.folder}/", "")


def make_workbook(rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([None if cell == "" else cell for cell in row])
    edit(book.active)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()
