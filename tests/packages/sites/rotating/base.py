from django.db.backends.postgresql import base

#: Stands for the service that issues passwords.
issued = {}


class DatabaseWrapper(base.DatabaseWrapper):
    def get_connection_params(self):
        return super().get_connection_params() | issued
