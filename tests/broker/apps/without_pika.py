"""A program that reads the lag and then asks for a broker, where pika cannot be imported."""

import sys


def main():
    from jobkeel import App
    from jobkeel.broker.relay import lag

    print(lag(App("sqlite:///jobs.db").connection()))
    App("sqlite:///jobs.db", broker="amqp://127.0.0.1/").connection()


if __name__ == "__main__":
    sys.modules["pika"] = None
    main()
