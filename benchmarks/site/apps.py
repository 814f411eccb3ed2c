from django.apps import AppConfig

from benchmarks import systems


class SiteConfig(AppConfig):
    name = "benchmarks.site"
    label = "bench"

    def ready(self):
        if systems.name() != "none":
            systems.current()  # Registers its handlers.
