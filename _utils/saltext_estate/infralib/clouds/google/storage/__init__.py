"""Where Infralib keeps its data on Google Cloud: the GCS bucket, its objects, and Secret Manager."""
