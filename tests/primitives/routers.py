class QueuesApart:
    """Queues are on "queues", and their reads would go to a replica."""

    def db_for_write(self, model, **hints):
        return "queues" if model._meta.app_label == "django_plaxqueue" else None

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "django_plaxqueue" else None

    def allow_migrate(self, db, app_label, **hints):
        return (db == "queues") == (app_label == "django_plaxqueue")
