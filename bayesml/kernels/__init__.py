"""Kernels, for Gaussian processes, the kernel perceptron and declared models."""

from bayesml.kernels.base import Constant, Function, Kernel, Product, Sum
from bayesml.kernels.standard import RBF, Linear, Matern, Periodic, Polynomial, Sigmoid

__all__ = [
    "RBF",
    "Constant",
    "Function",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Product",
    "Sigmoid",
    "Sum",
]
