"""Preprocessing of one recording at a time, without access to its labels."""
