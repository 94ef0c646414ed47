import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import locks


def test_a_lock_that_is_held_gives_the_callers_error(tmp_path):
    second_lock = locks.file_lock(tmp_path / "lock", 0, "Busy.")
    with locks.file_lock(tmp_path / "lock", 0, ""), pytest.raises(EstateError, match="Busy"), second_lock:
        pass
