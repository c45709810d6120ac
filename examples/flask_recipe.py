"""Flask with SQLAlchemy: a sign-up whose welcome job commits with the account.

flask --app flask_recipe:site run &
jobkeel -A flask_recipe work &
curl -d name=reader localhost:5000/accounts
"""

from flask import Flask, current_app, request
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from jobkeel import App
from jobkeel.middleware import WSGIMiddleware
from jobkeel.sqlalchemy import install


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


engine = create_engine("sqlite:///site.db")
Base.metadata.create_all(engine)
Session = sessionmaker(engine)

site = Flask(__name__)
site.config["GREETING"] = "Welcome"
site.wsgi_app = WSGIMiddleware(site.wsgi_app)

app = App()
app.middleware.append(lambda job: site.app_context())  # first, so that it outlasts the session
install(app, Session)


@app.job
def welcome(account: Account) -> str:
    return f"{current_app.config['GREETING']}, {account.name}!"


@site.post("/accounts")
def sign_up():
    with Session.begin() as session:
        session.add(account := Account(name=request.form["name"]))
        handle = welcome.bind(account).after_response()
    return {"job": handle.id}, 201
