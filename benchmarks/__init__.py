"""Benchmarks of django-plaxqueue, alone and beside its peers. See README.md in this folder."""
