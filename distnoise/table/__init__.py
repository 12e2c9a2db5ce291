"""Reading, understanding, encoding and rewriting tables."""
