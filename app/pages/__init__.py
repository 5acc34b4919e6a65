"""Pages for people: the overview, reports on models, jobs and datasets, and labelling.

Modules work out what a part shows; templates hold its words, its looks and its scripts.
"""
