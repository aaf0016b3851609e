"""The validation report, its table of results, and what may be shown of small counts."""
