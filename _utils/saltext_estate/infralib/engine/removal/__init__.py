"""Removes or forgets what has left an account's config: whole steps, and the objects of Argo CD steps."""
