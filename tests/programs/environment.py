"""What every program here imports first. The variables HOST_LOOP and HOST_SNIFFIO say how it is to run."""

import asyncio
import os
import sys

if os.environ["HOST_SNIFFIO"] == "absent":
    sys.modules["sniffio"] = None  # Importing it now fails, as it does where it is not installed.
else:
    import openai  # noqa: F401
    import sniffio  # noqa: F401

SETTINGS = {name: os.environ[name] for name in ("HOST_LOOP", "HOST_SNIFFIO", "PYTHONPATH")}


def run(main):
    if SETTINGS["HOST_LOOP"] == "uvloop":
        import uvloop

        return uvloop.run(main())

    async def with_eager_tasks():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        return await main()

    return asyncio.run(with_eager_tasks() if SETTINGS["HOST_LOOP"] == "eager" else main())
