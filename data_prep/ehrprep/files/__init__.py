"""From the bytes of a file to typed cells.

`text` and `delimited` decode a file and find its header, and `scans` reads it into DuckDB with the
conversions of `columns` and `cells`. There are two ways in: `given` and `frames` read one table as
a DataFrame, and `tables` reads the tables of a folder as DuckDB views.
"""
