import hashlib
from pathlib import Path

import pytest

from saltext_estate.core import hashing


@pytest.mark.parametrize(
    ("sort_keys", "hashed_bytes"), [(True, b'{"a": "/x", "b": [1]}'), (False, b'{"b": [1], "a": "/x"}')]
)
def test_stored_digests_are_of_exactly_these_bytes(sort_keys, hashed_bytes):
    digest = hashing.sha256_of_json({"b": [1], "a": Path("/x")}, sort_keys=sort_keys)
    assert digest == hashlib.sha256(hashed_bytes).hexdigest()
