"""The labels of a table's rows, in whichever layout they are kept."""
