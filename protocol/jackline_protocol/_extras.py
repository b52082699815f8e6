"""What to tell someone whose optional dependency does not load."""

_PACKAGES = {
    "acp": ("acp",),
    "bridge": ("starlette", "uvicorn"),
    "mcp": ("mcp", "mcp_types"),
    "postgres": ("psycopg",),
    "telemetry": ("opentelemetry", "prometheus_client"),
}


def explain_import(error: ImportError, feature: str, extra: str) -> str:
    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] in _PACKAGES[extra]:
        # By path: the name is not on PyPI, so there it could be anybody's package.
        return (
            f"{feature} needs the extra jackline[{extra}]. "
            f"In Jackline's clone, run: pip install '.[{extra}]' (or `pipx install --force`, or `uv tool install`)"
        )
    return (
        f"{feature} cannot load a library: {error}. "
        f"To mend the installation, run in Jackline's clone: pip install --force-reinstall '.[{extra}]'"
    )
