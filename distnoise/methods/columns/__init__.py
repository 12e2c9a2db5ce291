"""Agreeing on classes and columns, which every method starts from."""
