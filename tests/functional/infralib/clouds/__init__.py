"""Tests of the cloud clients and their pipelines, against the lab's stand-ins for AWS and Google Cloud."""
