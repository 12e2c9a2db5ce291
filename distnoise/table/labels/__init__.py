"""Labels that are stored otherwise than as one class in one cell: in lists, as sets of tags, or one-hot."""
