"""From a write request to a log record."""
