"""What the worker processes of these tests import. The test process itself never does."""
