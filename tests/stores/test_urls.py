import subprocess
import sys
import traceback

import pytest

from jobkeel import App
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.stores.sql.mysql_url import connection_options
from jobkeel.stores.url_errors import redact
from jobkeel.stores.urls import open_store
from tests.support.project import copy_module


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("jobs.db", "Start it with sqlite:///"),
        ("amqp://me:s3cret@127.0.0.1", "Start it with sqlite:///"),
        ("me:s3cret@127.0.0.1/db", "Start it with sqlite:///"),
        ("sqlite://jobs.db", "must name a file"),
        ("sqlite:///:memory:", "use sync://"),
        ("postgresql://me:s3cret@127.0.0.1/db?nonsense=1", "nonsense"),
        ("postgresql://me:s3cret%zz@127.0.0.1/db", "not a valid URL"),
        ("mysql://me:s3cret@127.0.0.1", "host/database"),
        ("mysql://me:s3cret@127.0.0.1:port/db", "Port"),
        ("mysql://me:s3cret/more@127.0.0.1/db", "not a valid URL"),
        ("mysql://me:s3cret@127.0.0.1/db?nonsense=1", "ssl_ca"),
        ("mysql://me@127.0.0.1/db?password=s3cret&ssl_disabled=maybe", "true or false"),
        ("redis://:s3cret@127.0.0.1/jobs", "database_number"),
        ("redis://:s3cret#more@127.0.0.1", "not a valid URL"),
        ("redis://:s3cret@127.0.0.1?durable=no", "true or false"),
        ("redis://:s3cret@127.0.0.1?retry_on_timeout=true", "its options can be"),
        ("redis://:s3cret@127.0.0.1?ssl_ca_certs=ca.pem", "need rediss://"),
        ("rediss://:s3cret@127.0.0.1?ssl_cert_reqs=maybe", "maybe"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, cure):
    with pytest.raises(ConfigurationError, match=cure) as caught:
        App(url).connection()
    shown = [line for line in traceback.format_exception(caught.value) if "File" not in line]
    assert "s3cret" not in "".join(shown)


@pytest.mark.parametrize("password", ["s3cret", "s3@cr:et", "s3/cr#et?", "s3%40cret"])
def test_redaction_hides_all_of_a_password(password):
    assert redact(f"mysql://me:{password}@host/db") == "mysql://me:***@host/db"
    assert redact(f"redis://:{password}@host") == "redis://:***@host"


@pytest.mark.parametrize(
    ("url", "description"),
    [
        ("postgres://host/db", "postgresql://host/db"),
        ("postgresql+psycopg://host/db", "postgresql://host/db"),
        ("mariadb://host/db", "mysql://host/db"),
        ("mysql+pymysql://host/db?charset=utf8", "mysql://host/db?charset=utf8"),
        ("REDISS://host?password=s3cret", "rediss://host?password=***"),
    ],
)
def test_other_spellings_open_without_connecting(url, description):
    assert open_store(url, "jobkeel").description == description


def test_a_mysql_url_is_unescaped_and_its_certificate_authority_is_used():
    assert connection_options("mysql://m%40e:p%C3%A9@host:1/d%20b?ssl_ca=ca.pem") == {
        "host": "host",
        "port": 1,
        "user": "m@e",
        "password": "pé".encode(),
        "database": "d b",
        "ssl_ca": "ca.pem",
        "ssl_verify_cert": True,
        "ssl_verify_identity": True,
    }


@pytest.mark.backends("mysql")
def test_a_wrong_password_is_not_shown(backend):
    url = f"mysql://nobody:s3cret@{backend.url.rpartition('@')[2]}"
    with pytest.raises(JobkeelError, match="Access denied") as caught:
        open_store(url, backend.prefix).now()
    assert "s3cret" not in str(caught.value)


def test_a_missing_driver_names_its_extra(tmp_path):
    script = copy_module("stores/apps/without_drivers", tmp_path / "script.py")
    output = subprocess.check_output([sys.executable, script], text=True)
    extras = ("postgres", "mysql", "redis")
    assert output.splitlines() == [f"pip install 'jobkeel[{extra}]'" for extra in extras]


def test_a_mysql_name_is_checked_against_the_systems_authorities(monkeypatch, tmp_path):
    (authorities := tmp_path / "authorities.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(authorities))
    options = connection_options("mysql://host/db?ssl_verify_identity=true")
    assert (options["ssl_ca"], options["ssl_verify_cert"]) == (str(authorities), True)
