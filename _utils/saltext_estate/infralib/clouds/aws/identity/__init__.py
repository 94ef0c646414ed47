"""IAM: the pipelines' roles, the CI/CD user, and their policies."""
