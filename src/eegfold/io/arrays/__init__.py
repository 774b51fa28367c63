"""Readers for recordings that are stored as arrays: .npz, .npy and .mat files."""
