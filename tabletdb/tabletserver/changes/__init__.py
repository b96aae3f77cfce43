"""Follows a table's changes for a reader, at whichever servers its tablets are."""
