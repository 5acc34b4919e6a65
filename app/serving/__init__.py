"""Serving predictions: the model cache, the batcher and the process pool."""
