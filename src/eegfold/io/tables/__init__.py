"""Readers for sample tables and feature tables, from files or DataFrames, and the feature table writer."""
