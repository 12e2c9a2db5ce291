"""Where a number or grade is expected to lie, and how likely one is to be wrong."""
