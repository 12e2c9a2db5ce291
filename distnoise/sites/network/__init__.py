"""The coordinator, the locked worker, and the TLS connections between the parties."""
