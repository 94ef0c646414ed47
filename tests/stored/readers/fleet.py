"""Open the stored files of the ``nodegrid`` runner and of the Nodegrid inventory."""

from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.backup import backup_file
from saltext_estate.nodegrid.inventory import external_pillar

INVENTORY_OPTIONS = {
    "file": {"file": "/srv/pillar/example-consoles.csv"},
    "netbox": {
        "netbox": {
            "url": "https://netbox.example.com",
            "token": "x",
            "filters": {"manufacturer": "zpe", "tag": ["oob", "lab"], "has_primary_ip": True},
        }
    },
}
MINION_IDS = ["con-ams-07", "con-fra-01", "con-lon-02", "web-1"]


def read_nodegrid_backup(folder: Path):
    """Return the settings in order. Writing them must give the same text, or every backup would change."""
    path = folder / backup_file.file_name("con-ams-07@dc/1")
    text = path.read_text(encoding="utf-8")
    facts, pages = backup_file.parse_backup(text, path.name)
    return {
        "facts": facts,
        "settings": [[page_path, list(map(list, page.items()))] for page_path, page in pages.items()],
        "is_written_alike": backup_file.format_backup(facts, pages) == text,
    }


def read_nodegrid_inventory_ids(folder: Path):
    """Return the ids whose pillar fails while each inventory is broken: those that the stored file lists."""
    failing_ids = {}
    for source, options in INVENTORY_OPTIONS.items():
        # The groups file is read first, so the load fails before it would contact NetBox.
        broken_options = {**options, "groups_file": str(folder / "missing.yaml")}
        failing_ids[source] = []
        for minion_id in MINION_IDS:
            try:
                external_pillar.build_pillar({"cachedir": str(folder)}, broken_options, minion_id)
            except InputError:
                failing_ids[source].append(minion_id)
    return failing_ids
