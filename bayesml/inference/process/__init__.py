"""Engines for Gaussian processes."""
