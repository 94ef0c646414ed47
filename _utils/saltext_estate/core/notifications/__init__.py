"""Sends messages to chats and mailboxes: those of pillar ``estate:notify``, and of an Infralib config."""
