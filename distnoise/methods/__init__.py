"""What each method asks, and what a partition does for it."""
