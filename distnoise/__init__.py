"""Find and fix wrong class labels."""
