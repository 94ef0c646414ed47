"""The steps that clone, configure and delete one VM."""
