"""A module that enqueues only when it is run as a script."""

from jobkeel import App

app = App()


@app.job
def greet() -> None: ...


if __name__ == "__main__":
    greet.enqueue()
