"""The shop's manage.py."""

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    execute_from_command_line()
