"""The page on which a reviewer decides one row at a time."""
