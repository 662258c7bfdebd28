"""The image's health check, since it has no curl. Exits with 0 if the service in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection


def is_ready() -> bool:
    port = int(os.environ["MHRISK_PORT"])
    connection = HTTPConnection("127.0.0.1", port)
    if os.environ.get("MHRISK_SSL_CERTFILE"):
        # The certificate is for the service's public name, and this call sends nothing secret.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection("127.0.0.1", port, context=context)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False


if __name__ == "__main__":
    sys.exit(0 if is_ready() else 1)
