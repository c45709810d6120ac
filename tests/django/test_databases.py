"""What jobkeel's own connections take from Django's settings."""

import ssl
from types import SimpleNamespace

import pymysql
import pytest
from psycopg.conninfo import conninfo_to_dict

from jobkeel import ConfigurationError
from jobkeel.django import databases
from jobkeel.errors import StoreUnavailable
from jobkeel.stores.sql.mysql_url import connection_options
from jobkeel.stores.urls import open_store
from tests.support.servers import PrivateMariaDB, self_signed


@pytest.fixture
def url_for(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(self_signed(tmp_path)[0]))
    monkeypatch.chdir(tmp_path)

    def url(options, vendor="mysql", driver="pymysql", **settings):
        config = {"HOST": "", "PORT": "", "USER": "", "PASSWORD": "", "NAME": "shop"}
        database = SimpleNamespace(
            vendor=vendor,
            Database=SimpleNamespace(__name__=driver),
            settings_dict=config | settings | {"OPTIONS": options},
        )
        monkeypatch.setattr(databases, "connections", {"default": database})
        return databases.url_of("default")

    return url


@pytest.mark.parametrize(
    ("options", "checks_certificate", "checks_name"),
    [
        ({"ssl_mode": "REQUIRED"}, False, False),
        ({"ssl": True}, False, False),
        ({"ssl_verify_cert": True}, True, False),
        ({"ssl_mode": "VERIFY_CA"}, True, False),
        ({"ssl_mode": "VERIFY_CA", "ssl": {"ca": "certificate.pem"}}, True, False),
        ({"ssl_mode": "VERIFY_IDENTITY"}, True, True),
        ({"ssl": {"ca": "certificate.pem"}}, True, True),
        ({"ssl": {"check_hostname": False}}, False, False),
        ({"ssl_verify_identity": True}, True, True),
        ({"ssl_ca": "certificate.pem", "ssl_verify_cert": True}, True, True),
    ],
)
def test_tls_is_required_as_the_options_say(url_for, options, checks_certificate, checks_name):
    driver = pymysql.connect(**connection_options(url_for(options)), defer_connect=True)
    assert driver.client_flag & pymysql.constants.CLIENT.SSL
    assert (driver.ctx.verify_mode == ssl.CERT_REQUIRED) == checks_certificate
    assert driver.ctx.check_hostname == checks_name


@pytest.mark.parametrize("mode", ["REQUIRED", "VERIFY_CA"])
def test_tls_needs_no_file_of_authorities_unless_the_name_is_checked(url_for, monkeypatch, mode):
    monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
    driver = pymysql.connect(**connection_options(url_for({"ssl_mode": mode})), defer_connect=True)
    assert driver.client_flag & pymysql.constants.CLIENT.SSL
    with pytest.raises(ConfigurationError, match="needs ssl_ca"):
        connection_options(url_for({"ssl_mode": "VERIFY_IDENTITY"}))


@pytest.mark.backends("mysql")
def test_a_server_without_tls_is_refused_when_it_is_required(backend):
    with PrivateMariaDB(options=("--loose-skip-ssl", "--tls-version=")) as server:
        url = f"mysql://root@127.0.0.1:{server.port}/test"
        assert open_store(url, "jobkeel").migrate()
        with pytest.raises(StoreUnavailable, match="SSL"):
            open_store(f"{url}?ssl_required=true", "jobkeel").now()


def test_tls_may_be_left_open_or_turned_off(url_for):
    assert url_for({"charset": "utf8mb4", "ssl_mode": "PREFERRED"}) == "mysql://localhost/shop"
    assert connection_options(url_for({"ssl_mode": "DISABLED"}))["ssl_disabled"]


@pytest.mark.parametrize(
    "options",
    [
        {"read_default_file": "my.cnf"},
        {"read_default_group": "shop"},
        {"option_files": "my.cnf"},
        {"ssl_mode": "STRICT"},
        {"ssl": {"capath": "certificates"}},
        {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
        {"ssl_key_password": "hunter2"},
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_cure(url_for, options):
    with pytest.raises(ConfigurationError, match=r'JOBKEEL\["URL"\]') as caught:
        url_for(options)
    assert "hunter2" not in str(caught.value)


SETTINGS = {"HOST": "old", "PORT": "1", "USER": "ana", "PASSWORD": "first"}


def test_on_mysql_the_options_win_over_the_settings(url_for):
    options = {"host": "::1", "port": 2, "user": "b@b", "password": "p/ä:#", "database": "other"}
    for given in (options, options | {"password": "p/ä:#".encode()}):
        reached = connection_options(url_for(given, **SETTINGS))
        assert reached == options | {"password": "p/ä:#".encode()}
    reached = connection_options(url_for({"unix_socket": "/new"}, HOST="/old"))
    assert reached["unix_socket"] == "/new"


@pytest.mark.parametrize(
    ("driver", "options", "settings", "url"),
    [
        ("pymysql", {"db": "b", "passwd": "p"}, {"NAME": ""}, "mysql://:p@localhost/b"),
        ("pymysql", {"db": "b", "passwd": "p"}, SETTINGS, "mysql://ana:first@old:1/shop"),
        ("MySQLdb", {"db": "b", "passwd": "p"}, SETTINGS, "mysql://ana:p@old:1/b"),
        ("pymysql", {"unix_socket": "s"}, {"HOST": "far"}, "mysql://far/shop?unix_socket=s"),
        ("MySQLdb", {"unix_socket": "s"}, {"HOST": "far"}, "mysql://far/shop"),
        ("MySQLdb", {"unix_socket": "s"}, {}, "mysql://localhost/shop?unix_socket=s"),
    ],
)
def test_a_conflict_is_settled_as_djangos_driver_does(url_for, driver, options, settings, url):
    assert url_for(options, driver=driver, **settings) == url


@pytest.mark.parametrize(
    ("options", "settings", "reached"),
    [
        (
            {"host": "new", "port": 2, "user": "bob", "password": "second", "dbname": "other"},
            SETTINGS,
            {"host": "old", "port": "1", "user": "ana", "password": "first", "dbname": "other"},
        ),
        ({"host": "/run/a:b", "sslmode": None}, {}, {"host": "/run/a:b", "dbname": "shop"}),
        ({"service": "s", "passfile": "a b"}, {"NAME": ""}, {"service": "s", "passfile": "a b"}),
        ({}, {"HOST": "a,b", "PORT": 2}, {"host": "a,b", "port": "2", "dbname": "shop"}),
        ({}, {"HOST": "a,::1", "PORT": "2,3"}, {"host": "a,::1", "port": "2,3", "dbname": "shop"}),
    ],
)
def test_on_postgres_libpq_gets_what_django_gives_it(url_for, options, settings, reached):
    assert conninfo_to_dict(url_for(options, "postgresql", **settings)) == reached


@pytest.mark.parametrize("shop", ["mysql", "postgres"], indirect=True)
def test_jobs_are_stored_in_the_database_that_django_reaches(shop):
    shop.environment["TEST_MISLEADING"] = shop.site.dialect
    shop.script("same_database")
