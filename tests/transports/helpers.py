import ssl

import jackline

SCHEMES = ("tcp", "tls", "ws", "wss")
ANSWER = "Hello from afar."
PROBE, ACCESS = "conformance.probe", "jackline.access"


class Certificate:
    def __init__(self, folder, authority, *hosts, **options):
        self.ca, self.cert, self.key = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
        issued = authority.issue_cert(*hosts, **options)
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)

    def serving(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


async def try_to_connect(url, **options):
    async with jackline.connect(url, **options):
        pass


async def becomes(connection, status):
    async for state in connection:
        if state.status == status:
            return state
    raise AssertionError(f"the link ended as {connection.value}, and was never {status}")
