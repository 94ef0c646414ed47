"""The Infralib Agent's job: from a config to applied infrastructure."""
