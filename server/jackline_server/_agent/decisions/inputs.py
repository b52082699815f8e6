"""How a prompt, a steering message or a request to compact takes effect. No I/O."""

from jackline_journal import entries as e


def admission(queued: e.Queued) -> list[e.Entry]:
    """The entries that start the input's run, or add it to the run under way."""
    if queued.kind == "compact":
        return [e.RunStart(run_id=queued.run_id, kind="compact", instructions=queued.text)]
    message = e.User(
        run_id=queued.run_id, input_id=queued.input_id, text=queued.text, images=queued.images, labels=queued.labels
    )
    start = e.RunStart(run_id=queued.run_id, output_schema=queued.output_schema, has_environment=queued.has_environment)
    return [message] if queued.kind == "steer" else [start, message]
