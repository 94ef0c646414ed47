"""``estate.status``: the health of every host, and the approvals that are waiting."""
