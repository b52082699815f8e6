"""Saying what to write, where Python's own error would name a private class."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ADVICE = (
    "write `async with jackline.connect(...) as client:`. "
    "In code that is not async, import jackline.sync and write `with jackline.sync.connect(...) as client:`"
)


class _Connecting(Generic[T]):
    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    async def __aenter__(self) -> T:
        return await self._manager.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._manager.__aexit__(*error)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_ADVICE)

    __enter__ = __exit__ = __await__ = _refuse


def only_with_async(
    connect: Callable[P, AbstractAsyncContextManager[T]],
) -> Callable[P, AbstractAsyncContextManager[T]]:
    @wraps(connect)
    def guarded(*args: P.args, **options: P.kwargs) -> AbstractAsyncContextManager[T]:
        return _Connecting(connect(*args, **options))

    return guarded
