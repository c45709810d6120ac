"""A program that asks for each server's store, where no driver can be imported."""

import sys

if __name__ == "__main__":
    sys.modules.update(psycopg=None, psycopg2=None, pymysql=None, redis=None, hiredis=None)
    import jobkeel

    for url in ("postgresql://127.0.0.1/db", "mysql://127.0.0.1/db", "redis://127.0.0.1"):
        try:
            jobkeel.App(url).connection()
        except jobkeel.JobkeelError as error:
            print(str(error).split("Run: ")[1])
