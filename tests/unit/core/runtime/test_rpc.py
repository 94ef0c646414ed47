from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import rpc


def test_a_handlers_error_becomes_its_response(tmp_path):
    made = Change(Address("x", "a"), Action.UPDATE, {"zone": describe_change(1, 2)})

    def refuse():
        raise InputError("No.", changes=[made])

    assert Result.from_wire(rpc.run_handler(refuse)) == Result("No.", [made], status="failed", invalid=True)
    response = rpc.run_handler((tmp_path / "lost").read_text)
    assert response == {"result": False, "comment": f"{tmp_path}/lost: No such file or directory."}
