"""A small shop that uses django-plaxqueue. `make demo` runs it."""
