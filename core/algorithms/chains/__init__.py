"""Discriminative models made of links: each predicts one label from the row and other labels.

A link's inputs are the mapped features, then the labels, then a constant one.
"""
