"""Durable jobs: queued by the API, run by workers, kept by DBOS. What they do is handed in."""
