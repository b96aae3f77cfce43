"""The commands that run masters and tablet servers."""
