"""A throw-away certificate authority."""

import datetime
import ipaddress
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())


class Authority:
    """Like the CA of older EKS clusters it sets no key identifiers, which strict X.509 checking would reject."""

    def __init__(self, name="test authority"):
        self._key, self._name = new_key(), _name(name, ())
        self.pem = self._sign(self._name, self._key, [x509.BasicConstraints(ca=True, path_length=None)])

    def issue(self, name, *, groups=(), hosts=()):
        """A certificate and its key, as PEM: for a user in `groups`, or for a server at `hosts`."""
        key = new_key()
        names = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
        return self._sign(_name(name, groups), key, [x509.SubjectAlternativeName(names)] if names else []), key_pem(key)

    def server_context(self, hosts=("127.0.0.1", "localhost")):
        return self._context(ssl.PROTOCOL_TLS_SERVER, self.issue("server", hosts=hosts))

    def client_context(self, name=None, groups=()):
        return self._context(ssl.PROTOCOL_TLS_CLIENT, name and self.issue(name, groups=groups))

    def _context(self, protocol, pair):
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(cadata=self.pem.decode())
        if pair:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "pair.pem")).write_bytes(b"".join(pair))
                context.load_cert_chain(path)
        return context

    def _sign(self, subject, key, extensions):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=30),
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def _name(name, groups):
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])
