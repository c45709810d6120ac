"""The key and the jobs' module of the project that the stored data of format 1 belongs to."""

import base64

KEY = base64.urlsafe_b64encode(bytes(32)).decode()
MODULE = "backup/apps/format_1"
