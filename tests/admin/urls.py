"""The default admin site and a custom one, and a strict content security policy to put before them."""

from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from django_plaxqueue.admin import register

ops = admin.AdminSite(name="ops")
register(ops)

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls)]


def strict_policy(get_response):
    def middleware(request):
        response = HttpResponse(status=204) if request.path == "/favicon.ico" else get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'; base-uri 'none'; form-action 'self'"
        return response

    return middleware
