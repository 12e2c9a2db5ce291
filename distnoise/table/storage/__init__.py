"""Finding files and reading their bytes, on any fsspec file system."""
