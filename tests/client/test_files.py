import os
import shutil
import stat
import subprocess
import sys

import anyio
import pytest

from acpgen.client import Files
from tests.client.wire import wired

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def wire(tmp_path):
    for name in ("work", "extra", "work-secret"):
        (tmp_path / name).mkdir()
    hello = {"agentCapabilities": {"sessionCapabilities": {"additionalDirectories": {}}}}
    setup = {"cwd": tmp_path / "work", "additional_directories": [tmp_path / "extra"]}
    async with wired(1, hello, setup=setup, files=Files(max_bytes=100)) as (wire, _):
        yield wire


async def read(wire, path, **params):
    answer = await wire.call("fs/read_text_file", path=str(path), **params)
    return answer["result"]["content"] if "result" in answer else answer["error"]


async def write(wire, path, content):
    return (await wire.call("fs/write_text_file", path=str(path), content=content)).get("error")


async def test_lines_and_their_endings_pass_unchanged(wire, tmp_path):
    path, content = tmp_path / "extra" / "new" / "file", "one\r\ntwo\x0c\u2028\rstill two\n\nfour"
    assert await write(wire, path, content) is None
    assert path.read_bytes() == content.encode()
    assert await read(wire, path) == content
    assert await read(wire, path, line=2, limit=2) == "two\x0c\u2028\rstill two\n\n"
    assert [await read(wire, path, **part) for part in ({"line": 4}, {"line": 9}, {"limit": 0})] == ["four", "", ""]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, files are written in place")
async def test_a_write_replaces_the_file_whole_and_keeps_its_mode_and_mark(wire, tmp_path):
    path, link = tmp_path / "work" / "script", tmp_path / "work" / "link"
    path.write_bytes(b"\xef\xbb\xbfold")
    path.chmod(0o750)
    link.symlink_to(path)
    assert await read(wire, link) == "old"
    with path.open("rb") as reader:
        assert await write(wire, link, "new") is None
        assert reader.read() == b"\xef\xbb\xbfold"
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (
        b"\xef\xbb\xbfnew",
        0o750,
        True,
    )
    assert sorted(os.listdir(path.parent)) == ["link", "script"]


@pytest.mark.parametrize(
    "path",
    [
        "work-secret/key",
        "work/../work-secret/key",
        "work/file-link",
        "work/folder-link/key",
        "work/dangling",
        pytest.param("work/folder-link/../x", marks=pytest.mark.posix("it resolves .. before links")),
    ],
)
@pytest.mark.not_wine("it cannot make links")
async def test_nothing_outside_the_folders_is_reached(wire, tmp_path, path):
    secret = tmp_path / "work-secret"
    (secret / "key").write_text("secret")
    for name, target in {"file-link": secret / "key", "folder-link": secret, "dangling": secret / "new"}.items():
        (tmp_path / "work" / name).symlink_to(target)
    for error in (await read(wire, f"{tmp_path}/{path}"), await write(wire, f"{tmp_path}/{path}", "x")):
        assert "outside the session's folders" in error["message"]
    assert (os.listdir(secret), (secret / "key").read_text()) == (["key"], "secret")


@pytest.mark.posix("needs dir_fd")
async def test_a_link_that_appears_after_the_check_is_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "key").write_text("secret")
    (tmp_path / "swapped").symlink_to(tmp_path / "outside")
    for attempt in (
        Files().read(tmp_path / "swapped" / "key", 1, None),
        Files().write(tmp_path / "swapped" / "key", "x"),
    ):
        with pytest.raises(NotADirectoryError):
            await attempt


@pytest.mark.posix("needs a named pipe")
async def test_bad_files_get_errors_that_name_the_cause(wire, tmp_path):
    work = tmp_path / "work"
    (work / "latin").write_bytes(b"caf\xe9")
    (work / "big").write_text("x" * 200 + "\nend")
    os.mkfifo(work / "pipe")
    assert (await read(wire, work / "none"))["code"] == -32002
    causes = {
        work / "latin": "UTF-8",
        work / "big": "max_bytes",
        work / "pipe": "regular",
        work: "directory",
        "C:\\proj\\a.txt": "another operating system",
    }
    for path, cause in causes.items():
        assert cause in (await read(wire, path))["message"]
    assert await read(wire, work / "big", line=2) == "end"
    assert await write(wire, work / "pipe", "x") is not None


async def test_files_can_be_read_only(tmp_path):
    async with wired(1, setup={"cwd": tmp_path}, files=Files(writable=False)) as (wire, _):
        assert wire.hello["params"]["clientCapabilities"]["fs"] == {"readTextFile": True}
        assert (await write(wire, tmp_path / "x", "x"))["code"] == -32601


@pytest.mark.posix("it resolves .. before links")
async def test_a_loop_of_links_does_not_hide_a_link_that_leads_out(tmp_path):
    class Buffers(Files):
        async def read(self, path, line, limit):
            return path.read_text()

    (work := tmp_path / "work").mkdir()
    (tmp_path / "secret").write_text("secret")
    (work / "loop").symlink_to("loop")
    (work / "out").symlink_to(tmp_path)
    async with wired(1, setup={"cwd": work}, files=Buffers()) as (wire, _):
        assert (await read(wire, f"{work}/loop/../out/secret"))["code"] == -32602


async def test_a_subagent_loses_a_folder_that_a_resume_leaves_out(tmp_path):
    (file := tmp_path / "file").write_text("text")
    hello = {"agentCapabilities": {"sessionCapabilities": {"additionalDirectories": {}, "resume": {}}}}
    setup = {"cwd": tmp_path / "work", "additional_directories": [tmp_path]}
    async with wired(1, hello, setup=setup, files=True) as (wire, session):
        await wire.update("subagent_update", sessionId="child")
        await wire.settle()
        assert await read(wire, file, sessionId="child") == "text"
        resumed = wire.soon(session.agent.resume_session, "s", tmp_path / "work", replay=False)
        await wire.reply(await wire.expect("session/resume"))
        await resumed()
        assert "outside" in (await read(wire, file, sessionId="child"))["message"]


@pytest.mark.parametrize("content", ["a much longer text", "x"])
async def test_a_write_keeps_hard_links(wire, tmp_path, content):
    (path := tmp_path / "work" / "file").write_bytes(b"\xef\xbb\xbfthe old text")
    (link := tmp_path / "work" / "link").hardlink_to(path)
    assert await write(wire, path, content) is None
    assert (link.read_text("utf-8"), link.samefile(path)) == (f"\ufeff{content}", True)


async def test_a_write_keeps_extended_attributes(wire, tmp_path):
    (path := tmp_path / "work" / "file").write_text("old")
    try:
        os.setxattr(path, "user.origin", b"mail")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    assert await write(wire, path, "new") is None
    assert (path.read_text(), os.getxattr(path, "user.origin")) == ("new", b"mail")


async def test_files_can_have_folders_of_their_own_and_relative_paths_start_in_cwd(tmp_path):
    for name in ("work", "own", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    async with wired(1, setup={"cwd": tmp_path / "work"}, files=Files(folders=[tmp_path / "own"])) as (wire, _):
        assert (await read(wire, tmp_path / "own" / "file"), await read(wire, "file")) == ("own", "work")
        assert "outside" in (await read(wire, "../other/file"))["message"]


async def test_a_folder_of_another_system_is_not_joined_to_a_local_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    foreign = "/proj" if sys.platform == "win32" else "C:\\proj"
    async with wired(1, setup={"cwd": foreign}, files=True) as (wire, _):
        for path in (f"{foreign}/a.txt", "a.txt", f"{tmp_path}/{foreign}/a.txt"):
            assert (await write(wire, path, "x"))["code"] == -32602
    assert os.listdir(tmp_path) == []


async def test_files_work_while_the_users_threads_are_all_taken(wire, tmp_path):
    limiter = anyio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with limiter:
        with anyio.fail_after(10):
            assert await write(wire, tmp_path / "work" / "file", "x") is None


def write_in_a_process(path, *wrapper, first=""):
    program = f"""
import asyncio, os, pathlib, sys
from acpgen.client import Files
{first}
asyncio.run(Files().write(pathlib.Path(sys.argv[1]), "new"))
"""
    return subprocess.run([*wrapper, sys.executable, "-c", program, path], timeout=60).returncode


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
def test_a_process_that_dies_in_a_write_leaves_no_other_file(tmp_path):
    (tmp_path / "old").write_text("old")
    for name in ("old", "new"):
        assert write_in_a_process(tmp_path / name, first="os.fsync = lambda descriptor: os._exit(9)") == 9
        assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"old": "old"}


@pytest.mark.skipif(not shutil.which("setpriv") or os.geteuid() != 0, reason="it needs root, to drop a capability")
@pytest.mark.parametrize("first", ["", "del os.O_TMPFILE"], ids=["unnamed draft", "named draft"])
def test_writing_another_users_file_in_a_shared_folder_leaves_no_other_file(tmp_path, first):
    (file := tmp_path / "file").write_text("old")
    for path, mode in [(file, 0o666), (tmp_path, 0o1777)]:
        path.chmod(mode)
        os.chown(path, 1234, 1234)
    assert write_in_a_process(file, "setpriv", "--bounding-set=-fowner", "--inh-caps=-fowner", first=first) == 0
    assert (os.listdir(tmp_path), file.read_text(), file.stat().st_uid) == (["file"], "new", 1234)
