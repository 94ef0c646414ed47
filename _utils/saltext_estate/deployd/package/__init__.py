"""The agent's Debian package: downloading and verifying it, and installing it with apt and dpkg."""
