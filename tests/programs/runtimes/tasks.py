"""Two tasks wait side by side until a line comes, and a third waits for them."""

import asyncio
import sys


async def receive(event):
    await event.wait()  # AWAIT


async def first(event):
    await receive(event)


async def second(event):
    await event.wait()


async def both():
    event = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, event.set)
    await asyncio.gather(first(event), second(event))


asyncio.run(both())
