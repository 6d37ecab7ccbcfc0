"""Boosting: sums of weak predictors, each added with the weight that a line search gives it."""
