"""Speed beside the fastest peers, with quality beside time: python -m benchmarks [name ...]"""
