"""`--by`: the slices of a table, and the noise in each."""
