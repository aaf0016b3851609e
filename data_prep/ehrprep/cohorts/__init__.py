"""The kinds of cohort: a table, rows at an index or at each month, and ICU windows."""
