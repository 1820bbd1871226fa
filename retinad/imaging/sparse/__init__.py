"""Sparse coding of patches: dictionaries, pursuit and learning. Sections refer to Thapa (2015)."""
