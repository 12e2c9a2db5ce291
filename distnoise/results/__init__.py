"""What a scan returns and leaves behind: its result, summary, folder and report."""
