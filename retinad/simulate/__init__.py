"""Simulated retinas: the demo, the tests and the training data all draw on them."""
