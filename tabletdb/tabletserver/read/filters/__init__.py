"""Row filters: `tree` validates one, `plan` gives the scanner what it can do of it, and `general` does the rest."""
