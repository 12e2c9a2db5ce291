"""Ask the partitions, add up the answers."""
