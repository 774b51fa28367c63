"""Readers that convert files and in-memory objects to a ``Source``.

``files.reader`` and ``memory`` open each input with ``formats`` or ``tables``, and ``assembly`` then labels
and validates the recordings. The remaining modules hold the conventions that all readers share.
"""
