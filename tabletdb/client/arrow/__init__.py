"""Rows to and from Arrow."""
