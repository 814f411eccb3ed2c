"""The small Django site in which every system is measured."""
