from jobkeel import App, Fail

app = App()
heard = []


class Mailer:
    def send(self) -> None: ...


send = app.job(Mailer().send)


@app.job
def pay() -> None:
    raise Fail("declined")


@pay.on_failure
def release_stock(failed) -> None:
    heard.append("own")


@app.on_failure
@app.job(tries=1)
def alert(failed) -> None:
    heard.append("all")
