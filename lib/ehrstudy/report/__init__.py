"""The validation report, its table of results, and what may be shown of small counts.

`findings` turns an evaluation into the rows that may be shown, with those of the `curves` and of
`table_one`. From these rows alone, `answer`, `context` and `performance` write sections of `parts`,
which `validation.make_report` puts in order. `page` writes them as one HTML file, and the report
chapter shows them in the book.
"""
