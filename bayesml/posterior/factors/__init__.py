"""What a factorization learned, and its recommendations."""
