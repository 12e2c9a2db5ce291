"""The kinds of label, and the ways to store one other than in a plain cell: in lists, as sets of tags, or one-hot."""
