"""A reader for each format. Each turns bytes into a table."""
