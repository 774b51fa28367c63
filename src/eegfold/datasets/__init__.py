"""Readers for public datasets in their released layouts, and a simulated dataset."""
