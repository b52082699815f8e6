"""Hand a prompt to a session, and say what became of it: python trio_outbox.py ADDRESS OUTBOX SESSION [PROMPT]

If the link or this program dies on the way, the request stays in the outbox, and the next start settles it.
"""

import sys

import trio

import jackline


async def settle(client: jackline.Client, request: jackline.UnknownRequest) -> None:
    receipt = await client.resolve(request)
    if receipt.status == "committed":
        print("It had arrived.")
    elif receipt.status == "unknown":
        print(f"Nobody can tell whether it arrived. Look at the session {request.session_id}.")
    else:  # this attempt did nothing and never will, so the same key is safe
        async with await client.session(request.session_id) as session:
            await session.call(request.service, request.member, *request.args, key=request.key)
        print("It had not arrived, and is sent now.")


async def main(address: str, outbox: str, session_id: str, prompt: str | None = None) -> int:
    async with jackline.connect(address, outbox=outbox) as client:
        try:
            for request in client.unknown_requests:
                await settle(client, request)
            if prompt is not None:
                session = await client.session(session_id)
                await session.prompt(prompt)
                print("Sent.")
        except jackline.OutcomeUnknown:
            print("The link broke, and the prompt may have arrived. Run this again without it, to find out.")
            return 5
    return 0


if __name__ == "__main__":
    sys.exit(trio.run(main, *sys.argv[1:]))
