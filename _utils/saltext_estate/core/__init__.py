"""Code that every system shares, and that knows none of them: errors, retries, redaction and the folders."""
