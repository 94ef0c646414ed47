"""Signing in to Google Cloud, calling its APIs with retries, and passing our access to other programs."""
