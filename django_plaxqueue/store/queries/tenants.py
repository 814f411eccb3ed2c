from django_plaxqueue.store.tenant_backlogs import backlogs as backlogs
