"""A reverse proxy on loopback that ends TLS, as a company would put in front of an app."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import Response
from starlette.routing import Route, Router

from .office import serving


def _write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(pem))


@contextmanager
def behind_tls(address, folder):
    """The app's address through the proxy, which serves it under a path that the app knows nothing of."""
    _write_certificate(certificate := folder / "proxy.pem")

    async def forward(request):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
            reply = await http.request(
                request.method,
                f"{address}/{request.path_params['path']}?{request.url.query}",
                headers={**request.headers, "x-forwarded-proto": "https"},
                content=await request.body(),
            )
        return Response(reply.content, reply.status_code, dict(reply.headers))

    with serving(
        Router([Route("/desk/{path:path}", forward, methods=["GET", "POST"])]), ssl_certfile=certificate
    ) as at:
        yield f"{at}/desk"
