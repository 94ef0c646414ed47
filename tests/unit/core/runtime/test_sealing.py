import os

import pytest

from saltext_estate.core.errors import EstateError
from saltext_estate.core.runtime.sealing import SealedReceiver, seal


def test_a_message_opens_once_in_another_job(tmp_path):
    message = seal(SealedReceiver(tmp_path).new_public_key(), "gränt", "grant")
    (key,) = tmp_path.glob("estate/sealed/*")
    assert key.stat().st_mode & 0o777 == 0o600
    assert SealedReceiver(tmp_path).unseal(message, "grant") == "gränt"
    with pytest.raises(EstateError, match="used up"):
        SealedReceiver(tmp_path).unseal(message, "grant")


@pytest.mark.parametrize("fault", ["recipient", "purpose", "altered", "expired", "plain"])
def test_nothing_else_opens(tmp_path, fault):
    receiver = SealedReceiver(tmp_path)
    message = seal(receiver.new_public_key(), "secret", "grant")
    if fault == "expired":
        os.utime(next(tmp_path.glob("estate/sealed/*")), (0, 0))
    altered = message[:-5] + ("A" if message[-5] != "A" else "B") + message[-4:]
    message = {"altered": altered, "plain": "secret"}.get(fault, message)
    with pytest.raises(EstateError, match="cannot be opened"):
        (SealedReceiver(tmp_path / "b") if fault == "recipient" else receiver).unseal(
            message, "x" if fault == "purpose" else "grant"
        )


def test_a_key_that_is_not_one_is_refused():
    with pytest.raises(EstateError, match="not usable"):
        seal("sealed1.AAAA", "secret", "grant")
