"""How results are put into words, the same in a terminal, on a page and in a report. Pure, and plain text."""
