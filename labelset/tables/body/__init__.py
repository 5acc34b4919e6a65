"""The rows of a JSON body."""
