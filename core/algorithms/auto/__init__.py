"""The default algorithm: a stack, each layer chosen on rows that the layer below has not seen.

Experts score every label from the features. Their scores are pooled into one log-odds for each
label. Heads turn those into distributions over sets, and the useful heads are mixed.
"""
