from django.db import migrations

PRICES = {
    "Burr grinder": "89.00",
    "Espresso machine": "240.00",
    "Filter papers": "4.50",
    "House blend, 1 kg": "24.00",
    "Milk jug": "14.00",
    "Pour-over kettle": "49.00",
    "Scales": "32.00",
    "Single origin, 250 g": "11.50",
}


def add_products(apps, schema_editor):
    Product = apps.get_model("shop", "Product")
    products = [Product(name=name, price=price) for name, price in PRICES.items()]
    Product.objects.using(schema_editor.connection.alias).bulk_create(products)


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.RunPython(add_products, migrations.RunPython.noop)]
