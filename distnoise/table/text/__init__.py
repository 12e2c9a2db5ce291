"""What the formats whose cells are text share: records, headers and column types."""
