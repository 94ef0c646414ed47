"""Code that every system shares and that imports none of them. Errors, retries and redaction are here."""
