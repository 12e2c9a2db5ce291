"""A job across sites, from the side of the analyst who starts it."""
