"""The least settings of a Django project."""

INSTALLED_APPS = ["jobkeel.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
