"""Records of a model's structure. They hold what a fast engine needs beyond the prior and the likelihood."""
