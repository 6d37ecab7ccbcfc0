"""Naive Bayes: features that are independent given the class, each under a conjugate prior."""
