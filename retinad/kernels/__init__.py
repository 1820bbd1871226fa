"""Vectors, workspaces and the GPU: the only place that touches a compiler's insides."""
