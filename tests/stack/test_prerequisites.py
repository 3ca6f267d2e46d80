import pytest

from saga_lab.stack import Kafka, Postgres, prerequisites
from saga_runtime.errors import UserError

INSTALL = r"Install it with: (sudo )?(apt-get|brew) .*"


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """A machine that has only the programs which a test puts in this folder."""
    monkeypatch.setattr(prerequisites, "PACKAGE_FOLDERS", ())
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def add_java(folder, version):
    (folder / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    (folder / "java").chmod(0o755)


async def test_missing_postgres_names_its_package(bare_path):
    with pytest.raises(UserError, match=f"PostgreSQL is not installed. {INSTALL}postgresql"):
        await Postgres(bare_path / "server").start()


async def test_data_of_another_postgres_version_names_that_version(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/PG_VERSION").write_text("7\n")
    with pytest.raises(UserError, match=f"which made this data.*{INSTALL}postgresql.7"):
        await Postgres(tmp_path).start()


@pytest.mark.parametrize("version", [None, "1.8.0_392", "11.0.21"])
async def test_missing_or_old_java_names_its_package(bare_path, version):
    if version:
        add_java(bare_path, version)
    with pytest.raises(UserError, match=f"Java 17 or newer is not installed. {INSTALL}openjdk"):
        await Kafka(bare_path / "server").start()


async def test_missing_maven_names_its_package(bare_path):
    add_java(bare_path, "21")
    with pytest.raises(UserError, match=f"Maven.* is not installed. {INSTALL}maven"):
        await Kafka(bare_path / "server").start()
