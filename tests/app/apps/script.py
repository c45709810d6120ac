"""A module that is also run as a script."""

from jobkeel import App

app = App()


@app.job
def work():
    pass


if __name__ == "__main__":
    print(work.enqueue().info().name)
