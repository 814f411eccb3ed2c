from django_plaxqueue import schedule

schedule("nightly", cron="30 2 * * *", timezone="Europe/Berlin", queue="reports", body={"n": 1})
