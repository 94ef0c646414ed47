"""How copies of a device's record are merged, and what is refused as one."""

import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.removal.record_copy import RecordCopy
from saltext_estate.nodegrid.removal.record_file import DeviceRecord, RecordFile
from tests.support import CLOCK


@pytest.fixture
def files(tmp_path):
    return [RecordFile({"cachedir": tmp_path, "pki_dir": tmp_path / name}, "con-1") for name in "ab"]


def track(file, values, serial_number="1", name=CLOCK):
    record = DeviceRecord(file, False, serial_number)
    record.track("setting", name, "fields", values)
    record.save()


def drop(file, fields=None):
    record = DeviceRecord(file, False)
    record.drop("setting", CLOCK, fields)
    record.save()


def merged_values(files):
    """Return the earlier values after a merge, which must not depend on its direction."""
    first, second = (file.read() for file in files)
    forward = [entry.earlier for entry in first.merge(second).entries]
    assert forward == [entry.earlier for entry in second.merge(first).entries]
    return forward


def test_an_older_copy_adds_what_is_new_and_brings_back_nothing_that_was_dropped(files):
    master, proxy = files
    track(master, {"zone": "utc"})
    proxy.merge(master.read())
    track(proxy, {"server": "pool"})
    drop(master, ["zone"])
    assert merged_values(files) == [{"server": "pool"}]
    drop(master)
    assert merged_values(files) == []
    track(master, {"zone": "cet"})
    assert merged_values(files) == [{"zone": "cet"}]


def test_a_running_job_does_not_write_back_what_is_forgotten_meanwhile(files):
    track(files[0], {"zone": "utc"})
    running = DeviceRecord(files[0], False, "1")
    drop(files[0])
    running.track("setting", "/settings/services", "fields")
    running.save()
    assert [entry.name for entry in files[0].read().entries] == ["/settings/services"]


def test_a_new_unit_outranks_the_one_it_replaced_even_if_that_ones_clock_was_ahead(files):
    master, gateway = files
    track(master, {"zone": "utc"})
    master.merge(master.read().model_copy(update={"started": 2.0**33}))
    gateway.merge(master.read())
    track(gateway, {"server": "pool"}, serial_number="2")
    assert merged_values(files) == [{"server": "pool"}]


def test_a_copy_with_a_name_that_is_no_path_is_refused(files):
    track(files[0], {"zone": "utc"})
    copy = files[0].read()
    assert RecordCopy.unpack(copy.pack()) == copy
    copy.entries[0].name = "/settings/my page"
    for text in (copy.pack(), "junk", ""):
        with pytest.raises(EstateError, match="cannot be read"):
            RecordCopy.unpack(text)


def test_a_damaged_file_is_named(files):
    track(files[0], {})
    files[0].path.write_text('{"version": 1, "entries": 7}')
    with pytest.raises(EstateError, match=r"con-1\.json is damaged"):
        files[0].read()
