"""Nested selection among whole pipelines, and its permutation test."""
