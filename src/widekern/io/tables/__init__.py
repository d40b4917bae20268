"""Reading tables from files, as docs/reading-files.md describes.

Each format has a reader that gives rows of cells. `header` and `body` find the names and the data among those rows, and
`files` turns them into columns. What a cell means, such as a number or a date, is for the model to decide.
"""
