"""When tablets are purged and compacted."""
