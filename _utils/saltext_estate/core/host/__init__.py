"""Working on the machine that the code runs on: its files, locks, programs and systemd units."""
