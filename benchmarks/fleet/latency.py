"""`latency PORT HOST SERVER_PORT SECONDS`: a loopback proxy that holds each request back."""

import asyncio
import sys
import time
from contextlib import suppress

TIMER_SLACK = 0.0005  # the loop rounds a wait up to a whole millisecond


async def forward(source, sink, delay):
    """Reading goes on while earlier bytes wait, so that the delay does not limit throughput."""
    in_flight = asyncio.Queue(maxsize=256)

    async def receive():
        with suppress(OSError):
            while data := await source.read(2**18):
                await in_flight.put((time.monotonic() + delay - TIMER_SLACK, data))
        await in_flight.put(None)

    receiving = asyncio.create_task(receive())
    with suppress(OSError):
        while item := await in_flight.get():
            if (wait := item[0] - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            sink.write(item[1])
            await sink.drain()
    receiving.cancel()
    sink.close()


async def main(port, host, server_port, delay):
    async def join(from_client, to_client):
        from_server, to_server = await asyncio.open_connection(host, server_port)
        requests = forward(from_client, to_server, float(delay))
        await asyncio.gather(requests, forward(from_server, to_client, 0))

    await (await asyncio.start_server(join, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
