"""``estate.plan`` and ``estate.show``: a dry run of every stage, and the file that saves it for the apply."""
