"""What `diagnose` returns: its tables, and findings that say what to change."""
