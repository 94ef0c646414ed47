"""What a user sees after logging in: the terminal, the Nodegrid CLI and a small shell."""
