from jobkeel import App

app = App()


@app.job
def square(number: int) -> int:
    return number * number


if __name__ == "__main__":
    with app.worker(processes=1, quiet=True):
        print("square:", square.enqueue(7).result(timeout=60))
