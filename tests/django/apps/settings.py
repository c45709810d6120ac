"""The shop's settings. The test gives the databases and the store as JSON."""

import getpass
import json
import os

SECRET_KEY = "test"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["jobkeel.django", "shop"]
MIDDLEWARE = ["jobkeel.django.Middleware"]
DATABASES = json.loads(os.environ["TEST_DATABASES"])
JOBKEEL = json.loads(os.environ["TEST_JOBKEEL"])
if DATABASES["default"]["ENGINE"].endswith("mysql"):
    import pymysql

    pymysql.install_as_MySQLdb()  # Django asks for mysqlclient, which needs a compiler

# For one test: OPTIONS that disagree with the other settings. Django still reaches the database.
database = DATABASES["default"]
if os.environ.get("TEST_MISLEADING") == "mysql":
    options = {name.lower(): database[name] for name in ("USER", "PASSWORD", "HOST", "PORT")}
    database["OPTIONS"] = options | {"database": database["NAME"]}
    database |= {"USER": "nobody", "PASSWORD": "wrong", "NAME": "absent"}
if os.environ.get("TEST_MISLEADING") == "postgres":
    database["OPTIONS"] = {"user": "nobody", "dbname": database["NAME"]}
    database |= {"USER": database["USER"] or getpass.getuser(), "NAME": "absent"}
