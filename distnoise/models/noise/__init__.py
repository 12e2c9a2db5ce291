"""Models of how true classes turn into given labels."""
