"""Certificates for the tests' servers."""

import os
import pwd

from cryptography.hazmat.primitives import serialization


def write_certificate(authority, path):
    """Key and chain in one file, with the key in PKCS #8, which is all that Java reads."""
    leaf = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(key + b"".join(pem.bytes() for pem in leaf.cert_chain_pems))
    path.chmod(0o600)
    if os.geteuid() == 0:
        os.chown(path, pwd.getpwnam("postgres").pw_uid, -1)
