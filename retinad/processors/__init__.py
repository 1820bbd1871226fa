"""The interface of a processor, the registry, and one file or folder for each method."""
