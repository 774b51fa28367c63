"""Functions that draw result tables as Matplotlib figures."""
