"""A table's model as an equation, which is written once and printed as SQL, R or JavaScript."""
