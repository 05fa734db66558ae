"""Generators of anonymous matrices that are valid by construction."""
