"""Connections, and running statements on them."""
