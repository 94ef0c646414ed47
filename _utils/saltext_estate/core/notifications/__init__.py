"""Sends drift, failures and waiting approvals to the chats and mailboxes of pillar ``estate:notify``."""
