"""The compiler. Everything in this package is internal."""
