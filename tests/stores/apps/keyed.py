"""Jobs for test_mysql.py."""

from jobkeel import App, Concurrency

app = App()


@app.job(tries=1, unique="{key}", limits=[Concurrency("{gate}", 2)])
def keyed(key: int, gate: int) -> None: ...
