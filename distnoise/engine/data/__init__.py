"""Where a job's rows lie, and the sample of them that a request sees."""
