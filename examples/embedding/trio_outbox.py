"""Hand a prompt to a session, once: python trio_outbox.py ADDRESS OUTBOX SESSION [PROMPT]

If the link or this program dies on the way, the request stays in the outbox, and the next start finishes it.
"""

import sys
from functools import partial

import trio

import jackline


async def main(address: str, outbox: str, session_id: str, prompt: str | None = None) -> int:
    async with jackline.connect(address, outbox=outbox) as client:
        try:
            for request in client.unknown_requests:
                result = await client.finish(request)  # asks first, and sends again only what never arrived
                print(f"The earlier prompt is run {result['runId']}.")
            if prompt is not None:
                session = await client.session(session_id)
                print(f"The prompt is run {(await session.prompt(prompt)).id}.")
        except jackline.OutcomeUnknown as lost:
            print(f"The prompt may have arrived ({lost.reason}). Run this again without it, to find out.")
            return 5
    return 0


if __name__ == "__main__":
    sys.exit(trio.run(partial(main, *sys.argv[1:])))
