"""METADATA: its records, its changes and its storage."""
