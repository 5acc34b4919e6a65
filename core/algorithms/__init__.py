"""The algorithms: each learns a predictor, which turns rows into posteriors."""
