"""The page that ``predict`` writes for each person."""
