"""Listings, counts and metrics."""
