"""XCE, a batch job scheduler. What `__all__` does not list is internal."""

__version__ = "0.1.0"

__all__ = ["__version__"]
