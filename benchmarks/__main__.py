import importlib
import platform
import subprocess
import sys

from benchmarks import servers

SUITES = {name: name for name in ("floor", "scale", "shapes", "steps", "tenants", "footprint")}
SUITES |= {"peers": "compare", "fleet": "fleet.table"}
SCRIPTS = {"csv": ["csv_import"], "pages": ["pages", servers.URLS["sqlite"]]}
SCRIPTS["schedules"] = ["stored_schedules", servers.URLS["sqlite"]]
SCRIPTS["search"] = ["search", servers.URLS["sqlite"]]

if __name__ == "__main__":
    chosen = sys.argv[1:] or [*SUITES, *SCRIPTS]
    if unknown := set(chosen) - {*SUITES, *SCRIPTS}:
        sys.exit(f"There is no benchmark {min(unknown)!r}. Use {', '.join([*SUITES, *SCRIPTS])}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in chosen:
        print(f"\n## {name}", flush=True)
        if name in SUITES:
            importlib.import_module(f"benchmarks.{SUITES[name]}").main()
        else:
            servers.wipe("sqlite")
            script, *arguments = SCRIPTS[name]
            subprocess.run(servers.module(f"benchmarks.{script}", *arguments), check=False)
