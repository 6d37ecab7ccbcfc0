"""Numerical tools that know nothing of models: precision, tracing, optimisers, linear algebra, threads and shards."""
