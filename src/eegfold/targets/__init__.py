"""Targets: what each task predicts."""
