"""From a table, as people keep them, to a fitted model."""
