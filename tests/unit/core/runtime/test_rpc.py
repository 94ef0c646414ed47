from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime import rpc


def test_a_handlers_error_becomes_its_response(tmp_path):
    def refuse():
        raise InputError("No.", changes={"a": 1})

    assert rpc.run_handler(refuse) == {
        "result": False,
        "comment": "No.",
        "changes": {"a": 1},
        "invalid": True,
    }
    response = rpc.run_handler((tmp_path / "lost").read_text)
    assert response == {"result": False, "comment": f"{tmp_path}/lost: No such file or directory."}
