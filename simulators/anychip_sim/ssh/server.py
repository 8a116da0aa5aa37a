"""An SSH server on loopback, whose shell has a simulator's modules and tools.

It is no sandbox: commands run as the user who started it. So it admits only its own generated
key, and a password only if that user chose one.
"""

import asyncio
import contextlib
import errno
import fcntl
import logging
import os
import pathlib
import signal
import termios
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import asyncssh
import attrs

from anychip_sim.ssh import sudo

_HOST = "127.0.0.1"
_CLOSING_SECONDS = 10


@attrs.frozen(kw_only=True)
class Server:
    folder: pathlib.Path  # for its keys, its `home` and a client's files
    user: str
    port: int  # 0 for any
    environment: Mapping[str, str]
    password_check: str | None
    disk_bytes: int | None  # that uploads may fill

    def serve(self, on_ready: Callable[[Mapping[str, str]], None]) -> None:
        """Until SIGINT or SIGTERM. `on_ready` gets the device options that reach it."""
        self._check_folder()
        logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of each client that drops.
        # asyncssh leaves these behind for a command that is still closing when the server stops.
        warnings.filterwarnings("ignore", "coroutine 'Event.wait' was never", RuntimeWarning)
        asyncio.run(self._serve(on_ready))

    @property
    def _home(self) -> pathlib.Path:
        return self.folder / "home"

    def _check_folder(self) -> None:
        """Each start writes the client's files again, and the folder might be ~/.ssh."""
        for name in ("known_hosts", "ssh_config"):
            if (self.folder / name).exists() and not (self.folder / "host_key").exists():
                raise FileExistsError(
                    f"{self.folder / name} is not a simulated board's. Name another --folder."
                )

    async def _serve(self, on_ready: Callable[[Mapping[str, str]], None]) -> None:
        self._home.mkdir(parents=True, exist_ok=True)
        host_key, identity = self._key("host_key"), self._key("identity")
        stop = asyncio.Event()
        asyncio.get_running_loop().set_exception_handler(_report)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        listener = await asyncssh.listen(
            _HOST,
            self.port,
            server_factory=lambda: _Login(self, identity),
            server_host_keys=[host_key],
            process_factory=self._run,
            sftp_factory=lambda channel: _Files(channel, self._home, self.disk_bytes),
            allow_scp=True,
            encoding=None,
            agent_forwarding=False,
        )
        on_ready(self._write_client_files(listener.get_port(), host_key))
        await stop.wait()
        listener.close()

    def _key(self, name: str) -> asyncssh.SSHKey:
        path = self.folder / name
        if not path.exists():
            with open(path, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
                file.write(asyncssh.generate_private_key("ssh-ed25519").export_private_key())
        return asyncssh.read_private_key(path)

    def _write_client_files(self, port: int, host_key: asyncssh.SSHKey) -> dict[str, str]:
        identity, known_hosts = self.folder / "identity", self.folder / "known_hosts"
        known_hosts.write_bytes(f"[{_HOST}]:{port} ".encode() + host_key.export_public_key())
        (self.folder / "ssh_config").write_text(
            f"Host board\n  HostName {_HOST}\n  Port {port}\n  User {self.user}\n"
            f'  IdentityFile "{identity}"\n  UserKnownHostsFile "{known_hosts}"\n'
        )
        host = f"{self.user}@{_HOST}:{port}"
        return {"host": host, "identity": str(identity), "known_hosts": str(known_hosts)}

    async def _run(self, process: asyncssh.SSHServerProcess[bytes]) -> None:
        environment = {**self.environment, "HOME": str(self._home), "USER": self.user}
        if self.password_check:
            environment[sudo.CHECK_VARIABLE] = self.password_check
        ours, theirs = _terminal() if process.term_type else _pipes()
        child = await asyncio.create_subprocess_exec(
            *(["bash", "-c", process.command] if process.command else ["bash"]),
            **theirs,
            cwd=self._home,
            env=environment,
            start_new_session=True,
            preexec_fn=_take_terminal if process.term_type else None,
        )
        for descriptor in set(theirs.values()):
            os.close(descriptor)
        try:
            await process.redirect(**ours, send_eof=False)
            status = await child.wait()
            await process.stdout.drain()
            await process.stderr.drain()
            process.exit(status if status >= 0 else 128 - status)
        except (OSError, asyncssh.Error):  # The client has gone.
            pass
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGHUP)
                    os.killpg(child.pid, signal.SIGCONT)
            process.close()
            with contextlib.suppress(TimeoutError):  # The client is frozen.
                await asyncio.wait_for(process.wait_closed(), _CLOSING_SECONDS)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncssh raises KeyError if a pipe's end is delivered just after its channel has closed."""
    is_late_end = "_PipeReader.eof_received" in context["message"]
    if not (is_late_end and isinstance(context.get("exception"), KeyError)):
        loop.default_exception_handler(context)


def _pipes() -> tuple[dict[str, Any], dict[str, Any]]:
    """Our ends and the command's."""
    ours, theirs = {}, {}
    theirs["stdin"], ours["stdin"] = os.pipe()
    ours["stdout"], theirs["stdout"] = os.pipe()
    ours["stderr"], theirs["stderr"] = os.pipe()
    return ours, theirs


def _terminal() -> tuple[dict[str, Any], dict[str, Any]]:
    ours, theirs = os.openpty()
    return {"stdin": ours, "stdout": os.dup(ours)}, dict.fromkeys(
        ("stdin", "stdout", "stderr"), theirs
    )


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class _Login(asyncssh.SSHServer):
    def __init__(self, server: Server, identity: asyncssh.SSHKey) -> None:
        self._user, self._check = server.user, server.password_check
        self._key = identity.public_data

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return username == self._user and key.public_data == self._key

    def password_auth_supported(self) -> bool:
        return self._check is not None

    def validate_password(self, username: str, password: str) -> bool:
        return (
            username == self._user
            and self._check is not None
            and sudo.passes(password, self._check)
        )


class _Files(asyncssh.SFTPServer):
    def __init__(self, channel: Any, home: pathlib.Path, disk_bytes: int | None) -> None:
        super().__init__(channel)
        self._home, self._disk_bytes = home, disk_bytes

    def map_path(self, path: bytes) -> bytes:
        return os.path.join(os.fsencode(self._home), path)

    def write(self, file_obj: Any, offset: int, data: bytes) -> int:
        if self._disk_bytes is not None and self._used_bytes() + len(data) > self._disk_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return os.pwrite(file_obj.fileno(), data, offset)

    def _used_bytes(self) -> int:
        used = 0
        for top, _, names in os.walk(self._home):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # Another deploy has moved it.
                    used += os.lstat(os.path.join(top, name)).st_size
        return used
