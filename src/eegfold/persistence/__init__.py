"""Saving and loading of a fitted pipeline as one ``.eegfold`` file, which contains no executable code."""
