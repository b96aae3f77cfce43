"""The tablets that a server owns: their lives, their calls and their reports."""
