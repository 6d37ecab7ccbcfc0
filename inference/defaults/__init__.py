"""The ready-made estimators with no arguments, on data that they were not tuned on: python -m inference.defaults"""
