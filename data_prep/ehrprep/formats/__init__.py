"""The layouts of a folder of records: plain tables, MIMIC, OMOP and MEDS.

Each format's module has a function ``read``, which loads its tables and returns an `Extract` of SQL
queries. `extract.assemble` makes `Records` of that, and `folder` lists and detects the formats.
"""
