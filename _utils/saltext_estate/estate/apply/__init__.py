"""``estate.apply`` and ``estate.stage``: running the stages in order, and running one of them."""
