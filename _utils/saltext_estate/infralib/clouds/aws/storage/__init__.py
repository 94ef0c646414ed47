"""Where Infralib keeps its data on AWS: the S3 bucket, its objects, and Terraform's lock table."""
