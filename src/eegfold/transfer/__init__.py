"""Unsupervised alignment of sessions, and smoothing within trials. No step here uses labels."""
