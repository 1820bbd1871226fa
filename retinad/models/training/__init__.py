"""Training on simulated retinas. Nothing outside this package imports torch."""
