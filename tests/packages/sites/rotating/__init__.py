"""A database backend that asks for a password at each connection, as those for cloud IAM do."""
