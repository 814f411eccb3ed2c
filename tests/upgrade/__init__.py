"""Upgrading a site that runs the released code. `python -m tests.upgrade --help` says more."""
