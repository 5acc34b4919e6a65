"""What all of the service's processes share, in a folder or a bucket: models, job data, locks."""
