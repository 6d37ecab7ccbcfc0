"""Probabilistic matrix factorization: a rating is the product of a user's vector and an item's."""
