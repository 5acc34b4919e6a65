"""Predictions in the Open Inference Protocol, with its binary tensor extension."""
