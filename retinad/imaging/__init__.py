"""Arithmetic that the processors share: noise, registration, filters, blur and sparse coding."""
