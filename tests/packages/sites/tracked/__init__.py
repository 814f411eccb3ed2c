"""An app whose model has a history and a trigger."""
