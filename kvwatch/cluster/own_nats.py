"""A joiner that runs its own nats-server.

The server runs only while the joiner holds the lock of the state directory: it starts after the lock is taken, stops
after the last heartbeat, and is killed by the kernel if the joiner dies. So two servers never share one store.
"""

import asyncio
import ctypes
import os
import shutil
import signal
import socket
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Final

import structlog

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.cluster.joiner.service import Joiner
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.serve.service import run_service
from kvwatch.serve.settings import Settings

_DEBIAN_DIRECTORY: Final = "/usr/sbin"  # not on the PATH of ordinary users
_PR_SET_PDEATHSIG: Final = 1
_STARTING_S: Final = 60
_STOPPING_S: Final = 5
_RESTART_S: Final = 1
_COMPLAINT_GAP_S: Final = 60  # an agent with a wrong token causes two complaints a second
# The stream has its own limit. The server's default is a share of the disk that is free at each start, and it does
# not load a stream whose limit is above that.
_MAX_STORE_BYTES: Final = 1 << 50
# A soft limit: near it, the server frees its garbage sooner. The chart and the unit allow it 256 MiB.
_GO_MEMORY_LIMIT: Final = "192MiB"

log = structlog.get_logger()


class _NatsServer:
    """One nats-server process at a time, with its files in `home`."""

    def __init__(self, program: str, home: Path, address: tuple[str, int], token: str | None) -> None:
        self._program = program
        self._home = home
        self._host, self._port = address
        self._token = token
        self._process: Process | None = None
        self._last_words = ""
        self._complained_s = -inf

    async def start(self) -> None:
        """Returns when the server takes clients."""
        self._refuse_unusable_address()
        self._last_words = ""
        try:
            self._process = await self._spawn(self._write_configuration())
        except OSError as error:
            raise KvwatchError(f"cannot start nats-server: {error.filename or self._home}: {error.strerror}") from None
        with suppress(TimeoutError):
            async with asyncio.timeout(_STARTING_S):
                while line := await self._next_line():
                    if line.endswith("Server is ready"):
                        log.info("nats_server_started", host=self._host, port=self._port, pid=self._process.pid)
                        return
        await self.stop()
        raise KvwatchError(f"{self._program} did not start: {self._last_words or 'it printed nothing'}")

    async def keep_running(self) -> None:
        while True:
            while await self._next_line():
                pass
            log.warning("nats_server_ended", status=await self.stop(), effect="it is started again")
            await self._start_again()

    async def stop(self) -> int | None:
        """Returns the exit status."""
        process = self._process
        if process is None:
            return None
        for how in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, TimeoutError):
                if process.returncode is None:
                    # Not `send_signal`, which may reap the process behind asyncio's back.
                    os.kill(process.pid, how)
                async with asyncio.timeout(_STOPPING_S):
                    await process.communicate()
        return process.returncode

    async def _start_again(self) -> None:
        logged = None
        while True:
            await asyncio.sleep(_RESTART_S)
            try:
                return await self.start()
            except KvwatchError as error:
                if str(error) != logged:
                    logged = str(error)
                    log.error("nats_server_down", error=logged, effect="agents buffer, and it is tried again")

    def _refuse_unusable_address(self) -> None:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            socket.create_server((self._host, self._port), family=family).close()
        except OSError as error:
            raise KvwatchError(
                f"--nats-listen: cannot listen on {self._host} port {self._port}: {os.strerror(error.errno or 0)}. "
                "Give another address, or use a NATS that runs already with --nats URL"
            ) from None

    def _write_configuration(self) -> Path:
        """The token goes into a file, since `ps` shows arguments."""
        lines = [f"jetstream {{ max_file_store: {_MAX_STORE_BYTES} }}"]
        if self._token:
            escaped = "".join(f"\\x{byte:02x}" for byte in os.fsencode(self._token))
            lines.append(f'authorization {{ token: "{escaped}" }}')
        path = self._home / "server.conf"
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)
        path.write_text("\n".join(lines) + "\n", encoding="ascii")
        return path

    async def _spawn(self, configuration: Path) -> Process:
        prctl, joiner_pid = ctypes.CDLL(None).prctl, os.getpid()

        def die_with_joiner() -> None:
            prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != joiner_pid:  # it died before that call
                os._exit(1)

        return await asyncio.create_subprocess_exec(
            self._program,
            f"--config={configuration}",
            f"--store_dir={self._home}",
            f"--addr={self._host}",
            f"--port={self._port}",
            env={"GOMEMLIMIT": _GO_MEMORY_LIMIT, **os.environ},
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=PIPE,
            preexec_fn=die_with_joiner,
            start_new_session=True,  # Ctrl-C must reach only the joiner, which still has its last messages to send
        )

    async def _next_line(self) -> str:
        """Of the server's log, without its time. Empty when the server has ended."""
        assert self._process is not None and self._process.stderr is not None
        try:
            raw = await self._process.stderr.readline()
        except ValueError:
            return "(a very long line)"
        if not raw:
            return ""
        line = raw.decode(errors="replace").strip()
        line = line.replace(self._token, "***") if self._token else line
        self._last_words = line.rpartition("] ")[2][:500] or self._last_words
        if ("[ERR]" in line or "[FTL]" in line) and time.monotonic() - self._complained_s > _COMPLAINT_GAP_S:
            self._complained_s = time.monotonic()
            log.warning("nats_server_complains", text=self._last_words)
        return line or "(an empty line)"


class _JoinerWithNats(Joiner):
    """The only joiner of a cluster, which also gives the agents their NATS."""

    def __init__(self, settings: Settings, nats: NatsSettings, server: _NatsServer) -> None:
        super().__init__(settings, nats, (0, 1))
        self._nats_server = server

    async def serve(self) -> None:
        try:
            await self._nats_server.start()
            self.run_in_background("nats-server", self._nats_server.keep_running())
            await super().serve()
        finally:
            for task in self._tasks:  # still running if the HTTP port was busy
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            status = await self._nats_server.stop()
        log.info("nats_server_stopped", status=status)


def run_joiner_with_nats(settings: Settings, nats: NatsSettings, address: tuple[str, int]) -> None:
    """Runs a joiner, and a nats-server on `address`, until a signal stops them."""
    program = shutil.which("nats-server") or shutil.which("nats-server", path=_DEBIAN_DIRECTORY)
    if program is None:
        raise UsageError(
            f"nats-server is not on PATH or in {_DEBIAN_DIRECTORY}: install it (apt install nats-server), "
            "or use a NATS that runs already with --nats URL"
        )
    server = _NatsServer(program, settings.state_dir.absolute() / "nats", address, nats.token)
    run_service(settings, lambda: _JoinerWithNats(settings, nats, server))
