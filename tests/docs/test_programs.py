"""The manual's programs, copied into an empty folder as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from saga_runtime.settings import read_env_file, service_url
from tests.support.system import saga
from tests.support.up import Up

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def append(file, code):
    file.write_text(f"{file.read_text()}\n\n{code}")


def apply_diff(file, diff):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if line.startswith(" "))
    assert file.read_text().count(before) == 1, before
    file.write_text(file.read_text().replace(before, "".join(x[1:] or "\n" for x in lines)))


@pytest.fixture
def readme_folder(tmp_path):
    """Each block's first line is a comment that names its file."""
    for code in blocks("README.md", "(?:python|sql)"):
        file = tmp_path / code.split()[1]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code)
    return tmp_path


async def test_the_readmes_saga_fits_a_screen_and_is_verified(readme_folder):
    assert len((readme_folder / "trip/__init__.py").read_text().splitlines()) <= 40
    verified = await saga("--app", "trip", "verify", "--effort", 0, env={}, cwd=readme_folder)
    assert verified.code == 0, verified.out + verified.err


@pytest.mark.slow
async def test_the_readmes_saga_runs(readme_folder, monkeypatch):
    monkeypatch.chdir(readme_folder)
    async with Up(readme_folder, SAGA_APP="trip") as up, aiohttp.ClientSession() as http:
        env = read_env_file(up.env_file)
        url = f"{service_url(env, 'trip')}/sagas/trip"
        headers = {"Authorization": f"Bearer {env['SAGA_API_TOKEN']}", "Prefer": "wait=60"}

        async def book(card):
            body = {"saga_id": card, "hotel": "H1", "card": card}
            async with http.post(url, json=body, headers=headers) as answer:
                ended = await answer.json()
            return ended["saga"], ended["compensations_run"]

        assert await book("tok") == ("COMPLETED", [])
        assert await book("declined") == ("FAILED", ["room_freed"])


async def test_the_tutorial_leads_to_a_verified_and_tested_saga(tmp_path):
    assert (await saga("new", "booking", env={}, cwd=tmp_path)).code == 0
    code, tests = tmp_path / "booking/__init__.py", tmp_path / "test_booking.py"
    plan, handler, test = blocks("docs/tutorial.md", "python")
    assert plan in code.read_text()
    for diff in blocks("docs/tutorial.md", "diff"):
        apply_diff(code, diff)
    append(code, handler)
    append(tests, test)
    append(tests, blocks("docs/how-to/testing.md", "python")[0])

    verified = await saga("verify", "--effort", 0, env={"SAGA_APP": "booking"}, cwd=tmp_path)
    assert verified.code == 0, verified.out + verified.err
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"5 passed" in tested.stdout, tested.stdout.decode()


@pytest.mark.parametrize(
    ("page", "example"), [("sql-steps", "travel"), ("extend-the-checkout", "loyalty")]
)
def test_a_guide_shows_its_examples_own_code(page, example):
    files = (ROOT / "examples" / example).rglob("*")
    source = "".join(file.read_text() for file in files if file.suffix in (".py", ".sql"))
    shown = "\n\n".join(blocks(f"docs/how-to/{page}.md", "(?:python|sql)")).split("\n\n")
    assert [part for part in shown if part.strip() not in source] == []
