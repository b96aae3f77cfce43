"""What slows callers down, so that memory and the log stay bounded."""
