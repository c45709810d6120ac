"""Jobs for test_sqlalchemy.py."""

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from jobkeel import App
from jobkeel.sqlalchemy import install
from tests.support.marks import folder

app = App()


site = Flask(__name__)
site.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{folder()}/site.db"
db = SQLAlchemy(site)


class Sale(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    note = db.Column(db.String)


app.middleware.append(lambda job: site.app_context())
with site.app_context():
    install(app, db.session)
    db.create_all()


@app.job
def stamp(sale: Sale) -> None:
    sale.note = "stamped"
    db.session.commit()
