from django.contrib import admin
from django.http import JsonResponse
from django.urls import include, path

urlpatterns = [
    path("queues/nothing", lambda request: JsonResponse({})),
    path("admin/", admin.site.urls),
    path("queues/", include("django_plaxqueue.urls")),
]
