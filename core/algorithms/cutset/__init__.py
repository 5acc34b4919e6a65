"""Generative models of labels and binarized features, made of Chow-Liu trees.

Variables are numbered labels first, then bits.
"""
