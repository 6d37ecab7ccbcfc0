"""Engines for matrix factorization."""
