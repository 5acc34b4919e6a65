"""What the service does, on typed inputs and without HTTP."""
