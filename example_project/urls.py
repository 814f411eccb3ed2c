from django.contrib import admin
from django.urls import include, path

from example_project.shop import views

urlpatterns = [
    path("", views.catalogue, name="catalogue"),
    path("products/<int:pk>/", views.product, name="product"),
    path("orders/<uuid:pk>/", views.order, name="order"),
    path("admin/", admin.site.urls),
    path("queues/", include("django_plaxqueue.urls")),
]
