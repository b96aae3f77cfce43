"""A tablet's working copy, which is a LevelDB."""
