"""Invertible steps from a series towards white noise."""
