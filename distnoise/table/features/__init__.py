"""From a table's columns to the bytes and coordinates that models learn from, and back to words."""
