"""From a read request to pages of rows."""
