"""What protects a site's rows: its policy, the checks on what comes in and goes out, and the audit log."""
