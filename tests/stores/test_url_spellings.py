"""URLs as hosts and other libraries write them."""

from urllib.parse import quote

import pytest

from jobkeel.broker.amqp import Broker, _parameters
from jobkeel.errors import ConfigurationError
from jobkeel.stores.redis.address import parse
from jobkeel.stores.url_errors import redact, scrub
from jobkeel.stores.urls import kind_of, location, open_store


def test_the_drivers_that_sqlalchemy_names_lead_to_their_stores():
    schemes = ("postgresql+asyncpg", "mysql+aiomysql", "mariadb+asyncmy", "sqlite+aiosqlite")
    kinds = [kind_of(f"{scheme}://host/db") for scheme in schemes]
    assert kinds == ["postgres", "mysql", "mysql", "sqlite"]


@pytest.mark.parametrize(
    "scheme",
    [
        *("redis+secure", "redis+", "redis+sentinel+cluster", "rediss+socket", "unix+tls"),
        *("postgresql+ssl", "postgresql+asyncpg+tls", "mysql+tls", "sqlite+pysqlcipher", "sync+x"),
    ],
)
def test_an_unknown_scheme_is_refused(scheme):
    with pytest.raises(ConfigurationError, match="is not a store URL"):
        open_store(f"{scheme}://127.0.0.1/0", "jobkeel")


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("redis://:s3cret@one,two", "redis://user"),
        ("redis://s3cret@host/jobs", "database_number"),
        ("redis://s3cret/more@host", "database_number"),
        ("redis://host?db=-1", "must be a number"),
        ("redis://host?ssl=true", "its options can be"),
        ("redis://host?sentinel_password=s3cret", "its options can be"),
        ("redis+sentinel://:s3cret@host", "/service/"),
        ("redis+sentinel://host,/jobs", "/service/"),
        ("redis+cluster://host:s3cret@host:port", "host:port,host:port"),
        ("redis+cluster://host/1", "only database 0"),
        ("redis+cluster://host?ssl_cert_reqs=required", "need rediss://"),
        ("unix://redis.sock", "/path/to/"),
    ],
)
def test_a_bad_redis_url_names_its_cure(url, cure):
    with pytest.raises(ConfigurationError, match=cure) as caught:
        open_store(url, "jobkeel")
    assert "s3cret" not in str(caught.value)


def test_a_list_of_sentinels_is_read():
    address = parse("valkeys+sentinel://m%40e:p%2Fw@[::1]:1,[::2],Three:3/my%20jobs/2")
    assert address.hosts == [("::1", 1), ("::2", 26379), ("three", 3)]
    assert (address.name, address.database) == ("my jobs", 2)
    assert address.account == {"username": "m@e", "password": "p/w"}
    assert address.tls == {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


def test_databases_are_told_apart_however_they_are_written():
    assert location("redis://host?db=1") == location("rediss://me@host/1")
    assert location("redis+socket:///a.sock?db=1") != location("redis+socket:///a.sock?db=2")


TLS = "{'certfile': 'missing.pem', 'password': 's3cret&more@x'}"


@pytest.mark.parametrize(
    "url",
    [
        "redis://s3cret@host:6379/0",
        "rediss://s3cret:@host",
        "VALKEY://s3cret/more@host",
        "redis+sentinel://more@host/jobs?password=x&sentinel_password=s3cret",
        f"amqps://me:pw@host:5671/?ssl_options={TLS}",
        f"amqps://host/?heartbeat=5&ssl_options={quote(TLS)}",
    ],
)
def test_no_secret_is_shown(url):
    assert "host" in redact(url)
    for text in (redact(url), scrub("it refused s3cret&more@x", url)):
        assert "s3cret" not in text
    assert "more" not in redact(url)


def test_a_brokers_bad_tls_options_are_refused_without_their_password():
    for options in (quote(TLS), TLS, quote(TLS[:-1]), "5"):
        with pytest.raises(ConfigurationError) as caught:
            Broker(f"amqps://host/?ssl_options={options}", "jobkeel")
        assert "s3cret" not in str(caught.value)


def test_a_virtual_host_is_read_as_celery_writes_it():
    paths = {"": "/", "/": "/", "//": "/", "/%2F": "/", "/a": "a", "/a/": "a", "//a": "/a"}
    assert {path: _parameters(f"amqp://host{path}").virtual_host for path in paths} == paths
