"""From the bytes of a file to typed cells.

`text` and `delimited` decode a file and find its header, and `scans` reads it into DuckDB with the
conversions of `columns` and `cells`. There are two ways in: `given` and `frames` read one table as
a DataFrame, and `tables` reads the tables of a folder as DuckDB views. `table_formats` lists the
kinds of file. Those with typed columns are read by `typed` and `statistical`, and need no parsing.
"""
