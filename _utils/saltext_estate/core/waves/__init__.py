"""Changing many hosts in waves and batches, with gates, a failure budget and a journal to resume from."""
