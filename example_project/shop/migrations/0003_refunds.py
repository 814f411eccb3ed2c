from django.db import migrations, models

STATUSES = [("placed", "Placed"), ("paid", "Paid"), ("shipped", "Shipped"), ("refunded", "Refunded")]


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_catalogue")]

    operations = [
        migrations.AlterField(
            "order", "status", models.CharField(choices=STATUSES, default="placed", max_length=10)
        )
    ]
