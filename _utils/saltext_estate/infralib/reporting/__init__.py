"""Tells the config's chats of a command, and copies the steps' files to its git destinations."""
