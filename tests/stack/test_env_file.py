import socket
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from saga_lab.stack import free_port
from saga_lab.stack.env_file import choose_access, update_env_file
from saga_runtime.errors import UserError
from saga_runtime.settings import read_env_file

SAVABLE = st.characters(exclude_categories=["C", "Z"], exclude_characters="'\\") | st.just(" ")


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield str(listener.getsockname()[1])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(SAVABLE, min_size=1))
@example('~ $HOME `echo x` #"&;')
def test_a_shell_and_dotenv_read_back_what_was_saved(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    update_env_file(path, {"NAME": value})
    sourced = subprocess.check_output(["sh", "-c", '. "$0"; printf %s "$NAME"', path])
    assert sourced.decode() == read_env_file(path)["NAME"] == value


def test_the_users_own_lines_are_kept(tmp_path):
    path = tmp_path / "env"
    path.write_text('# mine\nexport SAGA_TOPIC=old\nSAGA_TIMEOUT_S="5" # short')
    for _ in range(2):
        update_env_file(path, {"SAGA_TOPIC": "new"})
        assert path.read_text() == 'SAGA_TOPIC=new\n# mine\nSAGA_TIMEOUT_S="5" # short\n'


def test_a_token_that_cannot_be_saved_is_refused():
    with pytest.raises(UserError, match="SAGA_API_TOKEN cannot hold a single quote"):
        choose_access({}, {"SAGA_API_TOKEN": "it's"}, will_bind=True)


def test_the_caller_overrides_the_last_run():
    saved = {"SAGA_API_TOKEN": "a", "SAGA_ADMIN_TOKEN": "b", "SAGA_ORDER_PORT": str(free_port())}
    caller = {"SAGA_API_TOKEN": "c", "SAGA_PAYMENT_PORT": str(free_port())}
    assert choose_access(saved, caller, will_bind=True).items() >= (saved | caller).items()


def test_a_taken_port_is_replaced_unless_the_caller_chose_it(taken_port):
    taken = {"SAGA_ORDER_PORT": taken_port}
    assert choose_access(taken, {}, will_bind=True)["SAGA_ORDER_PORT"] != taken_port
    assert choose_access(taken, {}, will_bind=False)["SAGA_ORDER_PORT"] == taken_port
    with pytest.raises(UserError, match=f"SAGA_ORDER_PORT: port {taken_port} is in use"):
        choose_access({}, taken, will_bind=True)


def test_a_new_service_does_not_take_a_saved_port(monkeypatch):
    kept = free_port()
    defaults = {"inserted": kept, "payment": free_port()}
    monkeypatch.setattr("saga_lab.stack.env_file.default_ports", lambda _: defaults)
    access = choose_access({"SAGA_PAYMENT_PORT": str(kept)}, {}, will_bind=True)
    assert access["SAGA_PAYMENT_PORT"] == str(kept) != access["SAGA_INSERTED_PORT"]
