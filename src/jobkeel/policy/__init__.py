"""The rules, written once for every store.

Each rule is a function of a `UnitOfWork`: it reads jobs and cells, and notes how they should
change. It writes nothing itself, so it can be run again whenever a commit meets a conflict.
"""
