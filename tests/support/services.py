"""Runs a daemon or a joiner inside the test's own event loop."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp

from kvwatch.serve.settings import Settings
from support.processes import Scrape


def quick_settings(home, **changes):
    """For logs in `home`/logs. They are read from their start, and traces wait only briefly."""
    values = {"paths": [str(home / "logs")], "port": 0, "from_start": True, "watch": False, "ttl_s": 0.2}
    return Settings(home / "state", home / "state" / "snapshots", **values | changes)


async def until(condition):
    """Polls an async function until it gives something true. The timeout only ends a hang; it measures nothing."""
    async with asyncio.timeout(90):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return result


class Client:
    def __init__(self, service, session):
        self._service, self._session = service, session

    async def get(self, route, headers=None):
        """The status and the body."""
        async with self._session.get(self._service.context.url + route, headers=headers) as response:
            return response.status, await response.text()

    async def scrape(self, headers=None):
        return Scrape((await self.get("/metrics", headers))[1])

    async def wait_for(self, name, value, **labels):
        """The first scrape in which the samples add up to at least `value`."""

        async def reached():
            scrape = await self.scrape()
            return scrape.total(name, **labels) >= value and scrape

        return await until(reached)

    async def wait_for_page(self, text):
        """The first version of `/` that has the text."""

        async def shown():
            page = (await self.get("/"))[1]
            return text in page and page

        return await until(shown)


@asynccontextmanager
async def running(service):
    """Yields a `Client` once the service is ready, and stops the service in good order at the end."""
    serving = asyncio.create_task(service.serve())
    async with aiohttp.ClientSession() as session:
        client = Client(service, session)

        async def is_ready():
            return serving.done() or (service.context.url and (await client.get("/readyz"))[0] == 200)

        try:
            await until(is_ready)
            yield client
        finally:
            service.stopping.set()
            await serving
