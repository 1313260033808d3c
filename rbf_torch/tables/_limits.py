"""The largest table that is taken. Its rows are not limited."""

MOST_COLUMNS = 60_000
MOST_INPUTS = 100_000  # once categories have one each
MOST_CLASSES = 2_000
MOST_CATEGORIES = 100_000  # distinct values in a column of text
LONGEST_CELL = 100_000  # characters
LONGEST_LINE = 2**24
