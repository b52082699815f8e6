"""The storm's writer, for a server of several nodes whose database may be away."""

import trio

import jackline
from tests.durability.writer import Writer


class NodeWriter(Writer):
    def __init__(self, name, cluster, random, requests, *, patient):
        """A patient writer waits for a stopped node, which finds its requests on waking. The others go elsewhere."""
        super().__init__(name, cluster, random, requests)
        self._heartbeat = 15 if patient else cluster.lease / 4

    def _connect(self):
        return jackline.connect(self._server.url, reconnect_timeout=2, heartbeat=self._heartbeat)

    async def _work(self):
        try:
            await super()._work()
        except jackline.ServerError as error:
            if error.code != "store_unavailable":
                raise
            await trio.sleep(0.05)

    async def _send(self, request):
        try:
            await super()._send(request)
        except jackline.ServerError:
            request.fate = "refused"
            raise
