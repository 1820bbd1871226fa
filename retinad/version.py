"""The version, which each recipe records."""

__version__ = "0.2.0"
