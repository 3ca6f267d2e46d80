"""Whom to trust, and the certificate that says who we are."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from pydantic import SecretStr

from saga_runtime.errors import UserError, describe
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.settings import Environment


def trusting(ca: str | None, setting_name: str) -> ssl.SSLContext:
    """With no `ca`, it trusts the system's."""
    try:
        context = ssl.create_default_context(cadata=ca)
    except ssl.SSLError, TypeError:
        raise UserError(
            f"{setting_name} must be certificates in PEM; for a path, use {setting_name}_FILE"
        ) from None
    # Python's strict default refuses many a private CA for a missing extension.
    # The chain and the host name are checked either way.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def broker_context(env: Environment, settings: KafkaSettings) -> ssl.SSLContext:
    context = trusting(settings.kafka_ca, "SAGA_KAFKA_CA")
    if not settings.kafka_cert:
        return context
    password = settings.kafka_key_password
    try:
        with (
            _as_file(env, "SAGA_KAFKA_CERT", settings.kafka_cert) as cert,
            _as_file(env, "SAGA_KAFKA_KEY", settings.kafka_key) as key,
        ):
            assert cert
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert, key, password.get_secret_value() if password else "")
    except (OSError, ValueError) as error:
        raise UserError(
            "SAGA_KAFKA_CERT and SAGA_KAFKA_KEY must be a certificate and its key in PEM, with"
            " SAGA_KAFKA_KEY_PASSWORD if the key is encrypted; for paths, add _FILE to the names"
            f" ({describe(error)})"
        ) from None
    return context


@contextmanager
def _as_file(env: Environment, name: str, pem: SecretStr | None) -> Iterator[str | None]:
    """`ssl` loads a key only from a file."""
    if (path := env.get(f"{name}_FILE")) or not pem:
        yield path or None
        return
    with NamedTemporaryFile("w") as file:  # which only its owner can read
        print(pem.get_secret_value(), file=file, flush=True)
        yield file.name
