import pytest

from saltext_estate.core.net import quorum


def nodes(role, readiness):
    """Return nodes named 0, 1 and so on, from text in which + is a ready one and - a dead one."""
    return {str(index): quorum.NodeHealth([role], sign == "+") for index, sign in enumerate(readiness)}


@pytest.mark.parametrize(
    ("role", "readiness", "removal_problem", "restart_problem"),
    [
        ("etcd", "+", "last node", None),
        ("etcd", "++", None, None),
        ("etcd", "+-", "last ready node", "lose its quorum"),
        ("etcd", "-+", "has no quorum", None),
        ("etcd", "+++", None, None),
        ("etcd", "++-", "lose its quorum", "lose its quorum"),
        ("etcd", "-++", None, None),
        ("etcd", "+++-", None, "lose its quorum"),
        ("etcd", "++++-", None, None),
        ("etcd", "+++--", "lose its quorum", "lose its quorum"),
        ("worker", "-", "last node", None),
        ("worker", "--", None, None),
        ("worker", "++-", None, None),
        ("controlplane", "+-", "last ready node", "last ready node"),
    ],
)
def test_whether_the_first_node_can_be_spared(role, readiness, removal_problem, restart_problem):
    for find, expected in (
        (quorum.find_removal_problem, removal_problem),
        (quorum.find_restart_problem, restart_problem),
    ):
        problem = find(nodes(role, readiness), "0")
        assert expected in problem if expected else problem == ""
