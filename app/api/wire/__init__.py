"""Predicting: a request becomes a question, the model answers, and a codec words the reply."""
