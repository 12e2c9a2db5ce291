"""What a scan leaves behind, and applying it to the input."""
