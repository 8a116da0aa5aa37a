"""deploy, a remote device and the stock ssh client, against a served board."""

import contextlib
import gc
import json
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import attrs
import numpy as np
import pytest
from click.testing import CliRunner

import anychip
from anychip._ssh import Address, Connection, Releases, address
from anychip._support import trace
from anychip.cli import main
from anychip.testing import networks
from anychip_xilinx.compiler import host_layers
from anychip_xilinx.reports import critical_notes
from tests.anychip_xilinx.helpers import SAMPLE, bitfile_for, on_cpu, sample_rows
from tests.loopback import served

PASSWORD = "it's 2 secret"
ROWS = sample_rows(12)
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["anychip", "anychip_xilinx", "onnx", "onnxruntime"]))
import numpy as np, anychip_board
with anychip_board.Model() as model:
    np.save(sys.argv[2], model(np.load(sys.argv[1]))[0])
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with served(tmp_path_factory.mktemp("a board"), "--disk", "4", password=PASSWORD) as running:
        np.save(running.folder / "home" / "rows.npy", ROWS)
        yield running


@pytest.fixture(autouse=True)
def laptop(monkeypatch, tmp_path):
    """A home with no keys, no config and no agent."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ANYCHIP_SSH_PASSWORD", PASSWORD)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


def with_files(**files):
    bundle = anychip.Bundle.load(SAMPLE)
    return attrs.evolve(bundle, files={**bundle.files, **files})


def padded(size):
    return with_files(**{"host/ballast": os.urandom(size)})


def check_it_runs(board, name, script=""):
    """As on the board itself, with the laptop's anychip out of it."""
    (board.folder / "home" / "out.npy").unlink(missing_ok=True)
    with Connection(Address.of(board.options)) as connection:
        done = connection.run(
            f"sudo -S anychip/{name}/run {script} rows.npy out.npy", f"{PASSWORD}\n"
        )
    assert done.ok, done.errors
    np.testing.assert_array_equal(np.load(board.folder / "home" / "out.npy"), on_cpu(SAMPLE, ROWS))


def test_deploy_by_the_users_config_then_run_it_on_the_board(board, tmp_path):
    (tmp_path / ".ssh").mkdir()
    shutil.copy(board.folder / "ssh_config", tmp_path / ".ssh" / "config")
    shutil.copy(SAMPLE, tmp_path / "my model.anychip")
    done = CliRunner().invoke(main, ["deploy", str(tmp_path / "my model.anychip"), "board"])
    assert done.stdout.endswith(f"to board as {board.folder}/home/anychip/my_model\n"), done.output
    (board.folder / "home" / "program.py").write_text(PROGRAM)
    check_it_runs(board, "my_model", "program.py")
    files = [path for path in board.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_the_stock_client_works_and_the_board_wants_root(board):
    if not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's client")
    board.deploy(SAMPLE, "stock")

    def ssh(command, given=""):
        words = ["ssh", "-F", board.folder / "ssh_config", "-o", "BatchMode=yes", "board", command]
        return subprocess.run(words, input=given, capture_output=True, text=True, timeout=60)

    assert (
        ssh("sudo -S anychip/stock/run rows.npy stock.npy; exit 7", f"{PASSWORD}\n").returncode == 7
    )
    np.testing.assert_array_equal(
        np.load(board.folder / "home" / "stock.npy"), on_cpu(SAMPLE, ROWS)
    )
    assert "sudo: a password is required" in ssh("anychip/stock/run rows.npy out.npy").stderr
    assert "Root permissions required" in ssh("python3 -c 'import pynq; pynq.allocate(1)'").stderr


def test_a_remote_device_with_a_password_in_no_argument_or_environment(board):
    spec = f"xilinx,host={board.options['host']},known_hosts={board.options['known_hosts']}"
    with anychip.open(spec) as device:
        assert device.description.startswith("Pynq-Z1 at xilinx@127.0.0.1:")
        model, rows = device.load(SAMPLE), sample_rows(220_000)  # It takes two messages.
        np.testing.assert_array_equal(model(rows)[0], on_cpu(SAMPLE, rows), strict=True)
        with pytest.raises(anychip.InputError, match=r"holds 0\.5"):
            model(ROWS / 2)
        assert model(ROWS[:0])[0].shape == (0, 6)
        (runner,) = [text for text in own_processes(board) if b"anychip_board" in text]
        assert PASSWORD.encode() not in runner


def test_a_board_with_no_overlay_can_be_checked_and_then_used(tmp_path):
    with served(tmp_path, "--no-overlay") as fresh, anychip.open(fresh.spec) as device:
        assert "no design loaded since boot" in device.exercise()
        np.testing.assert_array_equal(device.load(SAMPLE)(ROWS)[0], on_cpu(SAMPLE, ROWS))
        assert device.exercise() == "wrote a DMA buffer and read it back"


def test_a_dropped_model_is_freed_and_a_call_is_traced(tmp_path):
    with served(tmp_path, "--memory", "1") as small, anychip.open(small.spec) as device:
        device.load(SAMPLE)
        gc.collect()
        model = device.load(SAMPLE)  # The memory holds only one.
        with trace.recording() as events:
            np.testing.assert_array_equal(model(ROWS)[0], on_cpu(SAMPLE, ROWS))
    assert {(event.kind, event.name) for event in events} >= {
        ("copy", "network"),
        ("wait", "the board"),
    }


def own_processes(board):
    """The arguments and environment of each process that runs in the board's home."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "cwd").resolve() == board.folder / "home":
                yield (folder / "cmdline").read_bytes() + (folder / "environ").read_bytes()


@contextlib.contextmanager
def cut_after(board, size):
    """A relay to the board, which drops the connection once it has passed so many bytes up."""
    port = Address.of(board.options).port

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:

            def down():
                with contextlib.suppress(OSError):
                    while data := far.recv(1 << 16):
                        near.sendall(data)

            (thread := threading.Thread(target=down)).start()
            left = size
            while left > 0 and (data := near.recv(min(left, 1 << 16))):
                far.sendall(data)
                left -= len(data)
            for each in (near, far):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            thread.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=relay, args=[listener])).start()
        own = listener.getsockname()[1]
        hosts = board.folder / "relay_hosts"
        hosts.write_text(
            Path(board.options["known_hosts"]).read_text().replace(str(port), str(own))
        )
        yield {"host": f"xilinx@127.0.0.1:{own}", "known_hosts": hosts}
        thread.join()


@pytest.mark.parametrize("size", [3500, 30_000, 300_000])
def test_a_cut_connection_leaves_the_previous_deployment_working(board, size):
    link = Path(board.deploy(SAMPLE, "cut"))
    before = link.resolve()
    with (
        cut_after(board, size) as relay,
        pytest.raises(anychip.DeviceError, match=r"(?i)connection"),
    ):
        board.deploy(padded(400_000), "cut", **relay)
    assert link.resolve() == before
    check_it_runs(board, "cut")


def test_a_full_disk_is_named_and_cleaned_up(board):
    link, store = Path(board.deploy(SAMPLE, "full")), board.folder / "home/anychip/.releases"
    before = link.resolve(), sorted(store.iterdir())
    with pytest.raises(anychip.DeviceError, match=r"No space left on device.*disk is full"):
        board.deploy(padded(5 << 20), "full")
    assert (link.resolve(), sorted(store.iterdir())) == before


def test_releases_are_verified_reused_and_pruned(board, mocker):
    with Connection(Address.of(board.options)) as connection:
        releases = Releases(connection)
        first = releases.install({"a b": b"1"})
        link = Path(releases.switch("kept", first))
        assert releases.install({"a b": b"1"}) == first
        spares = [Path(releases.install({"n": bytes([number])})) for number in range(6)]
        assert (link / "a b").exists()
        assert [each.exists() for each in spares] == [False] * 2 + [True] * 4

        (link / "a b").write_bytes(b"2")
        assert releases.install({"a b": b"1"}) != first
        upload = connection.upload
        mocker.patch.object(connection, "upload", lambda folder, _: upload(folder, {"c": b"other"}))
        with pytest.raises(anychip.DeviceError, match="Cannot verify the copy"):
            releases.install({"c": b"meant"})


@pytest.mark.parametrize(
    ("password", "changes", "message"),
    [
        ("wrong", {"identity": None}, "refuses the login: the password is wrong"),
        ("wrong", {}, "sudo on .* refuses"),
        ("", {}, "sudo on .* wants a password. Put it in ANYCHIP_SSH_PASSWORD"),
        (PASSWORD, {"known_hosts": None}, "host key of .* is unknown"),
        (PASSWORD, {"identity": __file__}, "Cannot connect"),
    ],
)
def test_a_failed_login_says_why(board, monkeypatch, password, changes, message):
    monkeypatch.setenv("ANYCHIP_SSH_PASSWORD", password)
    with pytest.raises(anychip.DeviceError, match=message):
        board.deploy(SAMPLE, "never", **changes)
    assert not (board.folder / "home/anychip/never").exists()


@pytest.mark.parametrize(
    ("name", "simulated"), [("ZCU104", True), ("Pynq-Z2", True), ("Pynq-Z1", False)]
)
def test_a_bundle_for_another_board_is_not_deployed(board, name, simulated):
    bundle = with_files(**{"deploy/bitfile/finn-accel.bit": bitfile_for("7z020clg400")})
    target = attrs.evolve(bundle.target, options={"board": name}, simulated=simulated)
    with pytest.raises(
        anychip.BundleError, match=rf"for xilinx,board={name}.* is xilinx,board=Pynq-Z1 \(sim"
    ):
        board.deploy(
            attrs.evolve(bundle, manifest=attrs.evolve(bundle.manifest, target=target)), "never"
        )


def test_host_layers_that_need_more_are_told_at_deploy(board, caplog):
    model = networks.parse("(float[1, 6] x) => (float[1, 6] y) { [Erf_0] y = Erf(x) }")
    stage = host_layers.Stage.of(model, "extra")
    design = json.loads(anychip.Bundle.load(SAMPLE).files["design.json"])
    design["after"].append(stage.spec)
    bundle = with_files(
        **{"design.json": json.dumps(design).encode(), stage.spec["file"]: stage.data}
    )
    board.deploy(bundle, "heavy")
    assert "also needs ONNX Runtime there, for Erf 'Erf_0'" in caplog.text


def test_a_stall_and_a_lost_board_are_errors_on_the_laptop(tmp_path):
    with contextlib.ExitStack() as running:
        board = running.enter_context(served(tmp_path, "--fault", "stall:odma0:2"))
        with anychip.open(f"{board.spec},timeout=0.05") as device:
            model = device.load(SAMPLE)
            with pytest.raises(anychip.DeviceError, match="odma0 is busy"):
                model(ROWS)
            np.testing.assert_array_equal(model(ROWS)[0], on_cpu(SAMPLE, ROWS))
            running.close()
            with pytest.raises(anychip.DeviceError, match="lost"):
                model(ROWS)


def test_a_password_is_asked_for_once_where_ctrl_c_reaches(board, monkeypatch, mocker):
    monkeypatch.delenv("ANYCHIP_SSH_PASSWORD")
    mocker.patch("sys.stdin").isatty.return_value = True
    mocker.patch.dict(address._typed_passwords)
    threads = []
    prompt = mocker.patch("getpass.getpass")
    prompt.side_effect = lambda _: threads.append(threading.current_thread()) or PASSWORD
    board.deploy(SAMPLE, "typed", identity=None)
    assert threads == [threading.current_thread()]


def test_a_served_board_replaces_no_one_elses_known_hosts(tmp_path):
    (tmp_path / "known_hosts").write_text("mine")
    done = CliRunner().invoke(main, ["sim", "xilinx", "--serve", "--folder", str(tmp_path)])
    assert "Name another --folder" in done.stderr
    assert (tmp_path / "known_hosts").read_text() == "mine"


@pytest.mark.parametrize("alarm", critical_notes.ALL)
def test_a_design_whose_results_are_in_doubt_is_used_only_on_request(board, monkeypatch, alarm):
    bundle = with_files(**{"notes.txt": f"{alarm}.\n".encode()})
    name, refusal = alarm.replace(" ", "-"), f"{alarm}.*allow_unsound=true"
    with pytest.raises(anychip.BundleError, match=refusal):
        board.deploy(bundle, name)
    assert not (board.folder / "home/anychip" / name).exists()
    with anychip.open("xilinx-sim") as device, pytest.raises(anychip.BundleError, match=refusal):
        device.load(bundle)

    with anychip.open("xilinx-sim,allow_unsound=true") as device:
        np.testing.assert_array_equal(device.load(bundle)(ROWS)[0], on_cpu(SAMPLE, ROWS))
    monkeypatch.setenv("ANYCHIP_BACKEND", "xilinx,allow_unsound=true")
    assert Path(board.deploy(bundle, name), "design.json").exists()
