"""The posterior of naive Bayes: one conjugate family for each kind of feature, and predictions by Bayes' rule."""
