"""``estate.plan``: a dry run of every stage, and the file that saves it for ``estate.apply``."""
