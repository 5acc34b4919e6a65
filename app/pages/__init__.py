"""Pages for people: a report on one model, and an overview of all models and jobs.

Modules work out what a part shows; templates hold its words and its looks.
"""
