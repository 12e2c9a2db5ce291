"""What the parties send each other, and its encoding."""
