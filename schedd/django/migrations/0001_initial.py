from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("state", models.CharField(max_length=10)),
                ("job", models.TextField()),
                ("task", models.TextField()),
                ("data", models.TextField()),
                ("options", models.TextField(default="{}")),
                ("other_databases", models.TextField(default="[]")),
                ("backend", models.TextField()),
                ("queue", models.TextField()),
                ("created", models.FloatField()),
                ("checked", models.FloatField(default=0)),
                ("reason", models.TextField()),
                ("run", models.BigIntegerField(null=True)),
                ("attempts", models.TextField(default="[]")),
                ("result", models.TextField(default="null")),
                ("changed", models.FloatField(null=True)),
            ],
            options={
                "db_table": "schedd_outbox",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["state", "checked"], name="schedd_outbox_state"),
                    models.Index(fields=["changed"], name="schedd_outbox_changed"),
                ],
            },
        ),
    ]
