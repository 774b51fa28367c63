"""Data types that the stages exchange, and the column names of their tables."""
