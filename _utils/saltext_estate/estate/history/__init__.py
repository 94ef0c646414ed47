"""``estate.history``: reads the records that runners leave on the master, and formats them."""
