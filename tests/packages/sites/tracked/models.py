import pghistory
import pgtrigger
from django.db import models


@pghistory.track()
class Order(models.Model):
    class Meta:
        triggers = [pgtrigger.Protect(name="keep", operation=pgtrigger.Delete)]
