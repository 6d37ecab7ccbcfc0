"""The engine for linear models: one objective, for every family in `Family` and for dense and sparse data."""
