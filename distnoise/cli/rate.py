"""`distnoise rate`."""
