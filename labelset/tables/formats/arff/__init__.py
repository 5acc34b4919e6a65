"""ARFF, dense or sparse, with the label conventions of MEKA and Mulan."""
