"""For very many labels: a shortlist for each row, and a joint model over it.

A row's similarities to the training rows score every label. The best few labels get a joint table,
the rest of the shortlist a log-odds each, and all others a small chance by their frequency.
"""
