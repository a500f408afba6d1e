"""Files on Windows, where one file has many spellings and an open file cannot be replaced."""

import os

import pytest

from tests.client.test_files import read, write
from tests.client.wire import wired
from tests.platforms import WINDOWS

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not WINDOWS, reason="needs Windows")]


async def test_a_file_that_a_reader_has_open_can_be_written(tmp_path):
    (path := tmp_path / "file").write_bytes(b"\xef\xbb\xbfthe old text\r\n")
    async with wired(1, setup={"cwd": tmp_path}, files=True) as (wire, _):
        with path.open("rb"):
            assert await write(wire, path, "a\nb\r\n\x1a") is None
    assert path.read_bytes() == b"\xef\xbb\xbfa\nb\r\n\x1a"


@pytest.mark.parametrize("spell", [str, str.upper, lambda path: path.replace("\\", "/"), lambda path: f"\\\\?\\{path}"])
async def test_every_spelling_of_a_folder_is_the_same_folder(tmp_path, spell):
    (work := tmp_path / "work").mkdir()
    (work / "file").write_text("text")
    (tmp_path / "secret").write_text("secret")
    for folder in (str(work).lower(), spell(str(work))):
        async with wired(1, setup={"cwd": folder}, files=True) as (wire, _):
            assert [await read(wire, spell(f"{work}\\file")), await read(wire, work / "file")] == ["text", "text"]
            assert "outside" in (await read(wire, spell(f"{work}\\..\\secret")))["message"]


@pytest.mark.parametrize("path", [r"\\host.invalid\share\a", r"\\?\UNC\host.invalid\share\a", r"\\.\pipe\acpgen-test"])
async def test_a_share_or_a_device_is_refused_without_being_opened(tmp_path, monkeypatch, path):
    resolved = []
    async with wired(1, setup={"cwd": tmp_path}, files=True) as (wire, _):
        with monkeypatch.context() as patch:
            patch.setattr(os.path, "realpath", lambda path: resolved.append(str(path)) or str(path))
            assert "outside" in (await read(wire, path))["message"]
    assert resolved == [str(tmp_path)]
