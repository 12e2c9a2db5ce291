"""`distnoise demo`."""
