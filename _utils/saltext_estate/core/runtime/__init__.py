"""Running inside Salt: jobs, runner calls and their history, pillar rendering, and forked processes."""
