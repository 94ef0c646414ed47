"""Development scripts that write the generated reference pages and record the public surface."""
