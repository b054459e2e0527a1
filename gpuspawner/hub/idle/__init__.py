"""Readings of GPU use, and what follows from them."""
