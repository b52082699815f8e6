import pytest

import jackline


def test_connect_without_async_says_what_to_write():
    with (
        pytest.raises(TypeError, match=r"async with jackline\.connect.*jackline\.sync\.connect"),
        jackline.connect("x"),
    ):
        pass


async def test_an_awaited_connect_says_what_to_write():
    with pytest.raises(TypeError, match=r"async with jackline\.connect"):
        await jackline.connect("x")
