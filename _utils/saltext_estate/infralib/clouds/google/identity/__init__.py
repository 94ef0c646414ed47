"""IAM: the service accounts of the jobs and of CI/CD systems, their roles, and the CI/CD key."""
