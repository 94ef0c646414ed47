"""For each system, a running lab of it (``running``) and what its demo shows (``tell``)."""
