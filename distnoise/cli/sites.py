"""The commands for work across sites."""
