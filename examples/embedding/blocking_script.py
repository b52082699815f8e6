"""Ask one question from blocking code: python blocking_script.py ADDRESS "What is in this folder?"

Nobody is there to approve or answer anything, so the agent may only read, and may not ask.
"""

import sys

import jackline.sync


def main(address: str, prompt: str) -> int:
    with jackline.sync.connect(address, on_unknown="resolve") as client:
        result = client.create_session(approve="none", ask_human=False).prompt(prompt).wait()
    print(result.text)
    if result.stop_reason != "complete":
        print(f"The run stopped: {result.error or result.stop_reason}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
