"""The perceptron, linear and with a kernel."""
