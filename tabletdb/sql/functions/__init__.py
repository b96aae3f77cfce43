"""The functions and operators that a query may use. Importing a module puts its own in the catalog.

One is written in DuckDB's terms where those give GoogleSQL's answer and errors, and otherwise in Python.
"""

from tabletdb.sql.functions import aggregates, casts, collections, json, keys, numbers, operators, text, times, vectors

__all__ = ["aggregates", "casts", "collections", "json", "keys", "numbers", "operators", "text", "times", "vectors"]
