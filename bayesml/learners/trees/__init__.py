"""Decision trees on binned features."""
