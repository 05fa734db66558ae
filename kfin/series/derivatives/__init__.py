"""Prices of derivatives on simulated paths."""
