"""``estate.history``: the records of ``core.history``, for people."""
