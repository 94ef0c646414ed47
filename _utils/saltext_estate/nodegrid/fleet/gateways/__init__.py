"""Both sides of a task that runs on a gateway minion."""
