"""Readers for recording formats that open as MNE objects."""
