"""Finding the programs that the stack and the tests run, and saying how to install each."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from saga_runtime.errors import UserError

OLDEST_JAVA = 17

# Where Debian, Red Hat and Homebrew keep programs off the PATH.
PACKAGE_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/lib/jvm/*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "opt/homebrew/opt/openjdk*/bin",
    "usr/local/opt/postgresql*/bin",
    "usr/local/opt/openjdk*/bin",
    "usr/sbin",
)


class MissingPrerequisiteError(UserError):
    def __init__(self, what: str, *, apt: str, brew: str) -> None:
        sudo = "sudo " if os.geteuid() else ""
        on_mac = sys.platform == "darwin"
        self.install_command = f"brew install {brew}" if on_mac else f"{sudo}apt-get -y {apt}"
        super().__init__(f"{what} is not installed. Install it with: {self.install_command}")


def find_postgres(major_version: str | None = None) -> Path:
    """The folder of `initdb` and `postgres`. Existing data needs the version that made it."""
    for postgres in _installed("postgres"):
        version = _version(postgres, "--version", r"\(PostgreSQL\) (\d+)")
        if version and major_version in (None, version) and postgres.with_name("initdb").exists():
            return postgres.parent
    if major_version is None:
        raise MissingPrerequisiteError("PostgreSQL", apt="install postgresql", brew="postgresql@17")
    raise MissingPrerequisiteError(
        f"PostgreSQL {major_version}, which made this data,",
        apt=f"install postgresql-{major_version}",
        brew=f"postgresql@{major_version}",
    )


def find_java() -> Path:
    for java in _installed("java", home=os.environ.get("JAVA_HOME")):
        if int(_version(java, "-version", r'version "(\d+)') or 0) >= OLDEST_JAVA:
            return java
    raise MissingPrerequisiteError(
        f"Java {OLDEST_JAVA} or newer",
        apt="satisfy 'default-jre-headless (>= 2:1.17) | openjdk-17-jre-headless'",
        brew="openjdk",
    )


def find_maven() -> Path:
    return _first(["mvn"], "Maven, which fetches Kafka,", apt="install maven", brew="maven")


def find_ps() -> Path:
    return _first(["ps"], "ps", apt="install procps", brew="procps")


def find_pgbouncer() -> Path:
    return _first(["pgbouncer"], "PgBouncer", apt="install pgbouncer", brew="pgbouncer")


def find_faketime() -> Path:
    return _first(["faketime"], "faketime", apt="install faketime", brew="libfaketime")


def find_redis() -> Path:
    return _first(["redis-server"], "Redis", apt="install redis-server", brew="redis")


def find_npm() -> Path:
    return _first(["npm"], "npm", apt="install npm", brew="node")


def find_chromium() -> Path:
    names = ["chromium", "chromium-browser", "google-chrome"]
    return _first(
        names, "Chromium", apt="install --no-install-recommends chromium", brew="--cask chromium"
    )


def install_commands(for_tests: bool = False) -> Iterator[str]:
    only_tests = (
        (find_pgbouncer, find_faketime, find_redis, find_npm, find_chromium) if for_tests else ()
    )
    for find in (find_postgres, find_java, find_maven, find_ps, *only_tests):
        try:
            find()
        except MissingPrerequisiteError as missing:
            yield missing.install_command


def _first(programs: list[str], what: str, apt: str, brew: str) -> Path:
    for program in programs:
        for found in _installed(program):
            return found
    raise MissingPrerequisiteError(what, apt=apt, brew=brew)


def _installed(program: str, home: str | None = None) -> Iterator[Path]:
    packaged = [
        str(folder)
        for pattern in PACKAGE_FOLDERS
        for folder in sorted(Path("/").glob(pattern), reverse=True)
    ]
    for folder in [*([f"{home}/bin"] if home else []), *os.get_exec_path(), *packaged]:
        if found := shutil.which(program, path=folder):
            yield Path(found).absolute()


def _version(program: Path, flag: str, pattern: str) -> str | None:
    said = subprocess.run([program, flag], capture_output=True, errors="replace", timeout=60)
    match = re.search(pattern, said.stdout + said.stderr)
    return match[1] if match else None


if __name__ == "__main__":  # `scripts/setup` runs what this prints
    print(*install_commands(for_tests="--tests" in sys.argv), sep="\n")
