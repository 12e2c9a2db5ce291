"""Parties that may not share rows."""
