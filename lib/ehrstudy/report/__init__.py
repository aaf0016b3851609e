"""The validation report, its table of results, and what may be shown of small counts.

`validation.make_report` turns an evaluation into sections, which are made of the `parts`. `page`
writes them as one HTML file, and the report chapter shows them in the book.
"""
