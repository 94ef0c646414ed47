"""Installs NetBox from PyPI, and runs it with PostgreSQL and Redis from conda-forge."""

from __future__ import annotations

import importlib.metadata
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from estate_lab.downloads import build_cached, install_from_conda
from estate_lab.hosts.image import cache_dir
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry_until

VERSION = "4.7.3"
_PYTHON = "python=3.12"
_DATABASES = ("postgresql=18", "redis-server=8")
_NICE = ("nice", "-n", "10")


def _ensure_python() -> Path:
    """Return a cached Python that has NetBox. Only wheels are installed, so no compiler is needed."""

    def build(build_dir: Path) -> None:
        install_from_conda([_PYTHON, "pip"], build_dir)
        for downloads in ("index", "packages"):
            shutil.rmtree(build_dir / downloads)
        pip_install = [*_NICE, str(build_dir / "conda/bin/python"), "-Im", "pip", "install"]
        pip_install += ["--only-binary", ":all:"]
        commands.run([*pip_install, "--no-deps", f"netbox=={VERSION}"], 900)
        (metadata_dir,) = build_dir.glob("conda/lib/python3.??/site-packages/netbox-*.dist-info")
        # NetBox asks for psycopg's C extension as source. The extra "binary" is the same code as a wheel.
        requirements = [
            requirement.replace("psycopg[c,", "psycopg[binary,")
            for requirement in importlib.metadata.Distribution.at(metadata_dir).requires or ()
            if "extra ==" not in requirement
        ]
        commands.run([*pip_install, *requirements], 900)

    return build_cached("netbox", (VERSION, _PYTHON), build) / "conda/bin/python"


class Services:
    """NetBox and its databases in ``folder``. Each process that is started ends when ``stack`` closes."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._python = _ensure_python()
        self._bin_dir = folder / "conda/bin"
        self._postgres_dir = folder / "postgres"
        self._redis_socket = folder / "private/redis.sock"
        self._environment = {"NETBOX_ROOT": str(folder / "private")}
        self._redis_socket.parent.mkdir(mode=0o700)

    def install_databases(self) -> None:
        """
        Install PostgreSQL and Redis in the folder. Only their packages are cached.

        PostgreSQL cannot be moved once it is installed, and its user may not enter the cache.
        """
        packages_dir = cache_dir() / "netbox-database-packages"
        packages_dir.mkdir(exist_ok=True)
        (self._folder / "packages").symlink_to(packages_dir)
        install_from_conda(_DATABASES, self._folder)
        commands.run(["chmod", "-R", "go+rX", self._folder / "conda"])
        self._folder.chmod(0o711)

    def _start(
        self, name: str, argv: Sequence[str | Path], probe: Sequence[str | Path], **options: Any
    ) -> None:
        """Start a server, and wait until the command ``probe`` succeeds."""
        log_file = self._folder / f"private/{name}.log"
        with log_file.open("w") as output:
            process = subprocess.Popen(
                argv,
                cwd=self._folder,
                env={"PATH": os.defpath, "LC_ALL": "C.UTF-8", **self._environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self._stack.callback(_stop, process)

        def check_ready() -> None:
            if process.poll() is not None:
                raise EstateError(f"{name} exited {process.returncode}:\n{log_file.read_text()[-2000:]}")
            if commands.run(probe, 120, check=False).status:
                raise TransientError(f"{name} does not answer:\n{log_file.read_text()[-2000:]}")

        retry_until(Deadline(120), check_ready, longest_pause=0.5)

    def _postgres_client(self, program: str, *arguments: str | Path) -> list[str | Path]:
        """Return the command that runs one of PostgreSQL's clients against NetBox's database."""
        address = f"host={self._postgres_dir} port=5432 user=netbox dbname=postgres"
        return [self._bin_dir / program, "--dbname", address, *arguments]

    def start_databases(self) -> None:
        """Start Redis and an empty PostgreSQL. Each listens only on a unix socket in a private folder."""
        self._postgres_dir.mkdir(mode=0o700)
        as_user = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(self._postgres_dir, user.pw_uid, user.pw_gid)
            as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        data_dir = self._postgres_dir / "data"
        initdb_options = ["--username=netbox", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        commands.run([*as_user, self._bin_dir / "initdb", *initdb_options, data_dir], 120)
        postgres_options = ["-k", str(self._postgres_dir), "--listen_addresses=", "--fsync=off"]
        self._start(
            "PostgreSQL",
            [*as_user, self._bin_dir / "postgres", "-D", data_dir, *postgres_options],
            self._postgres_client("pg_isready"),
        )
        self._start(
            "Redis",
            [self._bin_dir / "redis-server", "--port", "0", "--unixsocket", self._redis_socket, "--save", ""],
            [self._bin_dir / "redis-cli", "-s", self._redis_socket, "ping"],
        )

    def configure(self, max_page_size: int) -> None:
        """Write NetBox's configuration, with everything off that would reach the internet."""
        database = {"HOST": str(self._postgres_dir), "PORT": 5432, "USER": "netbox", "NAME": "postgres"}
        settings = {
            "ALLOWED_HOSTS": ["127.0.0.1"],
            "API_TOKEN_PEPPERS": {1: secrets.token_hex(32)},
            "CENSUS_REPORTING_ENABLED": False,
            "COPILOT_ENABLED": False,
            "DATABASES": {"default": {**database, "CONN_MAX_AGE": 300}},
            "ISOLATED_DEPLOYMENT": True,
            "MAX_PAGE_SIZE": max_page_size,
            "REDIS": {
                "tasks": {"URL": f"unix://{self._redis_socket}?db=0"},
                "caching": {"URL": f"unix://{self._redis_socket}?db=1"},
            },
            "SECRET_KEY": secrets.token_hex(32),
        }
        file = self._folder / "private/conf/configuration.py"
        file.parent.mkdir()
        file.write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))

    def manage(self, *arguments: str, timeout: float = 120) -> str:
        """Run one of NetBox's management commands, and return its output."""
        argv = [*_NICE, str(self._python), "-Im", "netbox", *arguments]
        return commands.run(argv, timeout, env=self._environment).stdout

    def create_tables(self) -> None:
        """Fill the empty database from a cached dump. Without one, run the migrations, which take minutes."""

        def build(build_dir: Path) -> None:
            self.manage("migrate", "--no-input", timeout=1500)
            commands.run(self._postgres_client("pg_dump", "--format=custom", "-f", build_dir / "dump"), 300)

        dump = build_cached("netbox-database", (VERSION, _DATABASES), build) / "dump"
        # The database is not empty if the migrations have just run.
        empty_database = "DROP SCHEMA public CASCADE; CREATE SCHEMA public"
        commands.run(self._postgres_client("psql", "--no-psqlrc", "--command", empty_database), 120)
        commands.run(self._postgres_client("pg_restore", "--single-transaction", dump), 300)

    def start_web_server(self) -> int:
        """Serve NetBox over plain HTTP on loopback, and return the port. Requests queue until it is up."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            options = [f"--bind=fd://{listener.fileno()}", "--timeout=120", "--no-control-socket"]
            argv = [*_NICE, str(self._python), "-Im", "gunicorn", *options, "netbox.wsgi"]
            self._start("NetBox", argv, ["true"], pass_fds=[listener.fileno()])
            return int(listener.getsockname()[1])


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a server and its children. All three servers take SIGINT for a fast shutdown."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(30)


@contextmanager
def prepared(max_page_size: int) -> Iterator[Services]:
    """Yield a configured NetBox whose databases are running and hold no objects yet."""
    with ExitStack() as stack:
        # Not pytest's folder: only its owner may enter that, and a socket's path must be short.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="netbox-"))
        services = Services(Path(folder), stack)
        services.install_databases()
        services.start_databases()
        services.configure(max_page_size)
        services.create_tables()
        yield services
