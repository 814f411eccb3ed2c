"""The subcommands of `manage.py plaxqueue`. Each one parses, calls the client and prints."""
