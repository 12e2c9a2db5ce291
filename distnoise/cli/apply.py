"""`distnoise apply`."""
