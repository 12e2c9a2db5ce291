"""One module for each file format, with its reader and its rewriter, and the parts that they share."""
