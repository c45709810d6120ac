"""The file that each process manager needs, with that manager's rules for quoting."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from jobkeel.errors import ConfigurationError


@dataclass(frozen=True)
class Service:
    name: str
    user: str
    folder: Path
    command: list[str]
    environment: dict[str, str]
    secrets: list[str]  # names of variables whose values must not be printed
    env_file: Path | None
    stop_time: int
    stays_up: bool  # whether a worker that cron starts keeps running when no job is ready

    @property
    def guards(self) -> list[str]:
        """Shell checks that each secret is set. Without its URL, a worker serves another store."""
        return [f': "${{{name}:?set it in $0}}"' for name in self.secrets]

    @property
    def launch(self) -> list[str]:
        """The command and its environment. Each stage execs the next, so signals get through."""
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in self.environment.items())]
        if self.env_file is not None:
            steps = ["set -a", '{ [ ! -e "$0" ] || . "$0"; }', *self.guards, 'exec "$@"']
            words += ["/bin/sh", "-c", " && ".join(steps), str(self.env_file)]
        return [*words, *self.command]


def _supervisor(service: Service) -> str:
    if re.search(r"\s[;#]", str(service.folder)):
        raise ConfigurationError(
            f"Supervisor would read the end of {str(service.folder)!r} as a comment. "
            "Run this from a folder with no space before a ';' or a '#'."
        )
    # Break up what Supervisor would read as a comment or a placeholder. That is always in single
    # quotes here, where two more quotes change nothing.
    command = re.sub(r"(?<=\s)(?=[;#])|(?<=%)(?=\()", "''", shlex.join(service.launch))
    return f"""\
; Save as /etc/supervisor/conf.d/{service.name}.conf, then run: supervisorctl update
[program:{service.name}]
command={command}
directory={service.folder}
user={service.user}
autostart=true
autorestart=true
; Keep trying while the store is down.
startretries=1000000
; Only the worker gets the signal. It gives its jobs --grace, then stores what became of them.
stopsignal=TERM
stopasgroup=false
killasgroup=true
stopwaitsecs={service.stop_time}
redirect_stderr=true
""".replace("%", "%%")


def _systemd_word(word: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _systemd_command(program: str, *arguments: str) -> str:
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    return " ".join(map(_systemd_word, words))


def _systemd(service: Service) -> str:
    lines = [f"Environment={_systemd_word(f'{k}={v}')}" for k, v in service.environment.items()]
    lines += [f"EnvironmentFile={service.env_file}"] if service.env_file else []
    if service.guards:
        guard = _systemd_command(
            "/bin/sh", "-c", " && ".join(service.guards), str(service.env_file)
        )
        lines.append(f"ExecStartPre={guard}")
    preparation = "".join(f"{line}\n" for line in lines)
    return f"""\
# Save as /etc/systemd/system/{service.name}.service, then run:
# systemctl daemon-reload && systemctl enable --now {service.name}
[Unit]
Description=jobkeel worker ({service.name})
Wants=network-online.target
After=network-online.target
# Keep trying while the store is down.
StartLimitIntervalSec=0

[Service]
User={service.user}
WorkingDirectory={service.folder}
{preparation}ExecStart={_systemd_command(*service.command)}
Restart=always
RestartSec=2
# Only the worker gets the signal. It gives its jobs --grace, then stores what became of them.
KillMode=mixed
TimeoutStopSec={service.stop_time}
# A job that runs out of memory must not take the worker with it.
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
""".replace("%", "%%")


def _pm2(service: Service) -> str:
    script, *arguments = service.launch
    process = {
        "name": service.name,
        "cwd": str(service.folder),
        "script": script,
        "args": arguments,
        "interpreter": "none",
        "autorestart": True,
        "exp_backoff_restart_delay": 1000,
        "max_restarts": 1_000_000,
        "treekill": False,
        "kill_timeout": service.stop_time * 1000,
    }
    return f"""\
// Save as {service.name}.config.js, then run: pm2 start {service.name}.config.js
module.exports = {json.dumps({"apps": [process]}, indent=2)};
"""


def _cron(service: Service) -> str:
    until = [] if service.stays_up else ["--stop-when-empty"]
    command = [*service.launch, *until, "--max-copies", "1", "--quiet"]
    line = f"cd {shlex.quote(str(service.folder))} && {shlex.join(command)}"
    if "\\" in line:
        raise ConfigurationError("cron cannot pass on a backslash. Take it out of paths and flags.")
    line = line.replace("%", "\\%")
    return f"""\
# Add with: crontab -e
# Each minute this starts a worker, unless the last one is still at work.
* * * * * {line}
"""


WRITERS = {"supervisor": _supervisor, "systemd": _systemd, "pm2": _pm2, "cron": _cron}
