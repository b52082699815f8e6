from tests.cli.user import user  # noqa: F401
from tests.support.node import node_programs  # noqa: F401
