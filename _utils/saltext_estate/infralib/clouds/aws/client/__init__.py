"""Signing in to AWS, calling its APIs with retries, and passing our credentials to other programs."""
