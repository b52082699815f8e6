"""What to tell someone who lacks an optional dependency."""


def needs_extra(feature: str, extra: str) -> str:
    # By path: the name is not on PyPI, so there it could be anybody's package.
    return (
        f"{feature} needs the extra jackline[{extra}]. "
        f"In Jackline's clone, run: pip install '.[{extra}]' (or `pipx install --force`, or `uv tool install`)"
    )
