"""What every model shares: precision, data intake, compilation, linear algebra and the Newton loop."""
