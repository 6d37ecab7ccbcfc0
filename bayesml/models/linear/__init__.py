"""Linear, logistic and Poisson regression: Gaussian priors under a likelihood of linear predictors."""
