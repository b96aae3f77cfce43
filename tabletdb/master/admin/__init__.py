"""Operators' calls."""
