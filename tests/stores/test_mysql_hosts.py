"""MySQL as hosts provide it."""

import socket
import ssl
import struct
import threading
from contextlib import closing
from urllib.parse import quote

import pymysql
import pytest

from jobkeel import App
from jobkeel.errors import ConfigurationError, StoreError, StoreUnavailable
from jobkeel.stores.protocol import FORMAT
from jobkeel.stores.sql.mysql_session import MysqlSession
from jobkeel.stores.sql.mysql_url import connection_options
from jobkeel.stores.urls import open_store
from tests.support.backends import connect_mysql
from tests.support.servers import PrivateMariaDB, self_signed
from tests.support.stores import add, job, together
from tests.support.waiting import wait_until

on_mysql = pytest.mark.backends("mysql")


@pytest.mark.parametrize(
    ("options", "checks_certificate", "checks_name"),
    [
        ("ssl-mode=REQUIRED", False, False),
        ("sslMode=verify_ca", True, False),
        ("ssl_mode=VERIFY_IDENTITY&reconnect=true", True, True),
        ("sslaccept=strict", True, True),
        ("sslaccept=strict&sslcert={file}&connection_limit=5", True, True),
        ("sslaccept=accept_invalid_certs", False, False),
        ("ssl=true&ssl-mode=VERIFY_CA&ssl-ca={file}", True, False),
        ("ssl_verify_cert=true&ssl-mode=REQUIRED", True, False),
        ("ssl=" + quote('{"rejectUnauthorized":true}'), True, True),
        ("tls=true", True, True),
    ],
)
def test_a_pasted_url_gets_its_tls(options, checks_certificate, checks_name, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", file := str(self_signed(tmp_path)[0]))
    given = connection_options(f"mysql://host/db?{options.format(file=file)}")
    driver = pymysql.connect(**given, defer_connect=True)
    assert driver.client_flag & pymysql.constants.CLIENT.SSL
    assert (driver.ctx.verify_mode == ssl.CERT_REQUIRED) == checks_certificate
    assert driver.ctx.check_hostname == checks_name


@pytest.mark.parametrize("options", ["ssl-mode=STRONG", "ssl_disabled=true&ssl-mode=REQUIRED"])
def test_unclear_tls_is_refused(options):
    with pytest.raises(ConfigurationError, match="not a valid URL"):
        open_store(f"mysql://host/db?{options}", "jobkeel")


@on_mysql
def test_a_server_with_a_statement_log_and_no_tls(backend):
    options = ("--log-bin=log", "--binlog-format=STATEMENT", "--loose-skip-ssl", "--tls-version=")
    with PrivateMariaDB(options=options) as server:
        url = server.url.partition("?")[0]
        for asking in ("ssl-mode=REQUIRED", "sslaccept=accept_invalid_certs", "ssl-mode=VERIFY_CA"):
            with pytest.raises(StoreUnavailable, match="SSL is required"):
                open_store(f"{url}?{asking}", "jobkeel").migrate()
        with pytest.raises(StoreError, match="ROW or MIXED"):
            App(url).migrate()
        with connect_mysql(server.url) as admin:
            admin.query("SET GLOBAL binlog_format = MIXED")
            with closing(open_store(f"{url}?reconnect=true", "jobkeel")) as store:
                store.migrate()
                assert len(add(store, job())) == 1
            admin.query("SET GLOBAL binlog_format = STATEMENT")
        with pytest.raises(StoreError, match="ROW or MIXED"):
            add(open_store(url, "jobkeel"), job())


@on_mysql
def test_a_cluster_that_forbids_named_locks(backend, monkeypatch):
    """The server is made to answer GET_LOCK with the error that Percona's cluster gives."""
    send = MysqlSession.send
    refusal = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105, MESSAGE_TEXT = 'prohibits GET_LOCK'"
    monkeypatch.setattr(
        MysqlSession, "send", lambda self, sql: send(self, refusal if "_LOCK(" in sql else sql)
    )
    stores = [open_store(backend.url, f"{backend.prefix}_new") for _ in range(3)]
    assert sorted(together(3, lambda number: stores[number].migrate())) == [0, 0, FORMAT]
    with closing(stores[0].listen()) as listener:
        add(stores[1], job())
        wait_until(lambda: listener.wait(0.1))


def ask_for_an_encrypted_password(listener):
    """MySQL 8's first login of an account, without TLS, up to where the driver encrypts."""
    flags = pymysql.constants.CLIENT.CAPABILITIES
    greeting = b"\x0a8.0.0\0" + bytes(4) + b"s" * 8 + b"\0"
    greeting += struct.pack("<HBHHB", flags & 0xFFFF, 45, 2, flags >> 16, 21) + bytes(10)
    greeting += b"s" * 12 + b"\0caching_sha2_password\0"
    with listener.accept()[0] as link:
        for number, packet in enumerate([greeting, b"\x01\x04", b"\x01a public key"]):
            link.sendall(struct.pack("<I", len(packet) | 2 * number << 24) + packet)
            link.recv(4096)


def test_mysql_8s_login_without_cryptography_names_the_extra(monkeypatch):
    monkeypatch.setattr(pymysql._auth, "_have_cryptography", False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=ask_for_an_encrypted_password, args=[listener], daemon=True).start()
        store = open_store(f"mysql://me:secret@127.0.0.1:{listener.getsockname()[1]}/db", "jobkeel")
        with pytest.raises(ConfigurationError, match=r"jobkeel\[mysql\]"):
            store.now()
