"""The last layer: distributions over sets, from the pooled scores of the labels."""
