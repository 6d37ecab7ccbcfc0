"""Fitting: the methods, their settings, and the engines behind them."""

from bayesml.inference.fit import fit
from bayesml.inference.methods import MAP, MCMC, MLE, VI, Auto, Exact, Laplace

__all__ = ["MAP", "MCMC", "MLE", "VI", "Auto", "Exact", "Laplace", "fit"]
