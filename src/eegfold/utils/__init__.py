"""Errors, text formatting and array helpers that depend on no other part of eegfold."""
