"""Multilevel regression by formula."""
