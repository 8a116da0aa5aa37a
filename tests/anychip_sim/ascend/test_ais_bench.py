"""ais_bench and aclruntime, as their users call them."""

import gc
import inspect
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from anychip_sim.ascend import Simulator
from tests.anychip_sim.ascend.helpers import DOUBLE, PIXELS, aipp_file, compiled, in_thread

pytestmark = pytest.mark.usefixtures("folder")

ADD = (
    "(float[2, 3] a, float[2, 3] b) => (float[2, 3] y, float[2, 3] z) { y = Add(a, b) z = Neg(a) }"
)
ONES = np.ones((2, 3), np.float32)


class Bench:
    def __init__(self):
        self.simulator = Simulator(devices=2)
        self.interface = self.simulator.modules["ais_bench.infer.interface"]
        self.runtime = self.simulator.modules["aclruntime"]

    def open(self, graph=ADD, **flags):
        return self.interface.InferSession(0, compiled(graph, **flags))

    def expect(self, *rules):
        found = self.simulator.findings()
        assert [finding.rule for finding in found] == list(rules)
        assert {finding.file for finding in found} <= {__file__}
        self.simulator.machine.log.findings.clear()
        return found


@pytest.fixture
def bench():
    made = Bench()
    yield made
    made.expect()


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)


def test_a_static_model_gives_new_arrays_and_describes_itself(bench):
    session = bench.open()
    total, negative = session.infer([ONES, 2 * ONES])
    assert (total == 3).all()
    assert (negative == -1).all()
    assert total.flags.writeable
    desc = session.get_inputs()[1]
    assert (desc.name, desc.shape, desc.size, desc.realsize) == ("b", [2, 3], 24, 24)
    assert (desc.datatype, int(desc.datatype)) == (bench.runtime.dtype.float32, 0)
    assert (session.infer([ONES, ONES])[0] == 2).all()
    assert (total == 3).all()


@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("dymbatch", {"input_shape": "x:-1,3,4,6", "dynamic_batch_size": "1,2,4"}),
        ("dymhw", {"input_shape": "x:2,3,-1,-1", "dynamic_image_size": "4,6;8,8"}),
        (
            "dymdims",
            {"input_shape": "x:-1,3,4,-1", "dynamic_dims": "2,6;4,8", "input_format": "ND"},
        ),
        ("dymshape", {"input_shape": "x:1~4,3,-1,-1"}),
    ],
)
def test_each_mode_takes_its_shape_from_the_feeds(bench, mode, flags):
    session, x = bench.open(PIXELS, **flags), pixels(2, 3, 4, 6)
    assert len(session.get_inputs()) == 1
    assert -1 in session.get_inputs()[0].shape
    np.testing.assert_array_equal(session.infer([x], mode)[0], x)
    np.testing.assert_array_equal(session.infer_pipeline([[x], [x + 1]], mode)[1][0], x + 1)


def test_the_first_releases_set_a_gear_and_then_infer(bench):
    session = bench.open(DOUBLE, input_shape="x:-1,64", dynamic_batch_size="1,2,4")
    assert session.get_outputs()[0].shape == [4, 64]
    session.set_dynamic_batchsize(2)
    assert session.get_inputs()[0].realsize == 512
    assert session.infer([pixels(2, 64)])[0].shape == (2, 64)
    with pytest.raises(RuntimeError, match=r"\[3\] is not among"):
        session.infer([pixels(3, 64)], "dymbatch")
    bench.expect("model-gear")


def test_an_open_output_needs_room(bench):
    session, x = bench.open(DOUBLE, input_shape="x:-1,64"), pixels(500, 64)
    with pytest.raises(RuntimeError, match="128,000 bytes, and its buffer 100,000"):
        session.infer([x], "dymshape")
    bench.expect("model-buffer")
    np.testing.assert_array_equal(session.infer([x], "dymshape", [x.nbytes])[0], 2 * x)


def test_static_aipp_takes_pixels(bench):
    session = bench.open(PIXELS, input_shape="x:1,3,4,6", aipp=aipp_file(input_format="RGB888_U8"))
    image = pixels(4, 6, 3).astype(np.uint8)
    np.testing.assert_array_equal(session.infer([image])[0][0], image.transpose(2, 0, 1))


def test_iteration_feeds_an_output_back(bench):
    assert (bench.open().infer_iteration([ONES, ONES], [0, -1], 5)[0] == 6).all()


def test_both_spellings_of_the_summary(bench):
    session = bench.interface.InferSession(0, compiled(ADD), None, False, 3)
    session.infer([ONES, ONES])
    pairs, durations = session.summary().exec_time_list, session.sumary().exec_time_list
    assert durations == [end - start for start, end in pairs]
    assert len(durations) == 3
    assert len(bench.interface.MemorySummary.get_h2d_time_list()) == 2
    session.reset_sumaryinfo()
    assert session.summary().exec_time_list == []


def test_feeds_of_every_kind(bench):
    import torch

    session, x = bench.open(DOUBLE, input_shape="x:1,64"), pixels(1, 64)
    view = torch.from_numpy(np.repeat(x, 2, 1))[:, ::2]
    raw = np.frombuffer(x.tobytes())  # float64, as the vendor's examples have it
    for feeds in ([x], x, [x.ravel()], [raw], [view], [bench.runtime.Tensor(x)]):
        np.testing.assert_array_equal(session.infer(feeds)[0], 2 * x)
    with pytest.raises(RuntimeError, match="not list"):
        session.infer([x.tolist()])


@pytest.mark.parametrize(
    ("rule", "feed", "read_as"),
    [
        ("feed-type", ONES.astype(np.int32), 0),
        ("feed-type", ONES.astype(np.int32).ravel(), 0),
        ("feed-view", np.ones((3, 2), np.float32).T, 1),
        ("feed-shape", np.ones((3, 2), np.float32), 1),
    ],
)
def test_what_the_real_one_misreads_is_a_finding_at_the_programs_line(bench, rule, feed, read_as):
    total, _ = bench.open().infer([feed, ONES])
    line = inspect.currentframe().f_lineno - 1
    assert (total == 1 + read_as).all()
    (finding,) = bench.expect(rule)
    assert (finding.call, finding.line) == ("InferSession.infer", line)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([ONES.astype(np.float64), ONES], "input a takes float32 .* 48 bytes and not 24"),
        ([ONES] * 3, "3 feeds were given"),
    ],
)
def test_a_wrong_size_or_count_raises_and_names_the_input(bench, feeds, message):
    with pytest.raises(RuntimeError, match=message):
        bench.open().infer(feeds)
    bench.expect("model-buffer")


@pytest.mark.parametrize(
    ("device", "path", "rule"), [(0, "no", "model-file"), (2, "", "bad-argument")]
)
def test_a_missing_model_or_device_raises(bench, device, path, rule):
    with pytest.raises(RuntimeError):
        bench.interface.InferSession(device, path or compiled(ADD))
    bench.expect(rule)


def test_aclruntime_by_itself(bench):
    runtime = bench.runtime
    session = runtime.InferenceSession(Path(compiled(ADD)), 1, runtime.session_options())
    names = [desc.name for desc in session.get_outputs()]
    a, b = runtime.Tensor(ONES), runtime.Tensor(3 * ONES)
    assert (a.shape, a.device, a.dtype) == ([2, 3], -1, runtime.float32)
    with pytest.raises(RuntimeError, match="to_device first"):
        session.run(names, [a, b])
    a.to_device(1), b.to_device(1)
    (negative,) = session.run(names[1:], {"b": a, "a": b})
    np.array(negative)
    bench.expect("model-memory", "device-pointer")
    negative.to_host()
    assert (np.array(negative) == -3).all()
    bare = runtime.BaseTensor(ONES.ctypes.data, ONES.nbytes)
    assert session.run(names, [bare, bare])[0].shape == [2, 3]
    assert runtime.batch([a, b]).shape == [2, 2, 3]


def test_sessions_give_their_memory_back_and_are_no_leak(bench):
    kept = bench.open()
    used = bench.simulator.memory_used
    with bench.open() as session:
        session.infer([ONES, ONES])
    session.free_resource()
    bench.open()
    gc.collect()
    assert bench.simulator.memory_used == used > 0
    assert (in_thread(lambda: kept.infer([ONES, ONES]))[0] == 2).all()
    with pytest.raises(RuntimeError, match="free_resource"):
        session.infer([ONES, ONES])
    bench.expect("use-after-free")
    kept.finalize()


def test_several_devices(bench):
    session = bench.interface.MultiDeviceSession(compiled(ADD))
    results = session.infer({0: [[ONES, ONES]], 1: [[ONES, 2 * ONES], [ONES, 3 * ONES]]})
    assert {d: [job[0].max() for job in jobs] for d, jobs in results.items()} == {0: [2], 1: [3, 4]}


def test_it_shares_the_runtime_with_pyacl(bench):
    acl = bench.simulator.acl
    assert acl.init() == 0
    session = bench.open()
    assert acl.rt.get_device() == (0, 0)
    session.free_resource()
    assert acl.finalize() == 0


def test_a_session_outlasts_the_machine_of_one_test(bench):
    session = bench.open()
    bench.simulator.restart()
    assert (session.infer([ONES, ONES])[0] == 2).all()


def test_eight_threads_share_a_session_or_have_their_own(bench):
    def work(number):
        session = bench.interface.InferSession(0, path) if number % 2 else shared
        return {session.infer([ONES, number * ONES])[0].item(0) for _ in range(20)}

    path = compiled(ADD)
    shared = bench.interface.InferSession(0, path)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [{1 + number} for number in range(8)]


def test_a_session_goes_on_after_ctrl_c(bench):
    def profile(frame, event, _argument):
        if event == "call" and frame.f_code.co_name == "invoke" and next(calls) == interrupted:
            raise KeyboardInterrupt

    session = bench.open()
    for interrupted in range(0, 40, 3):  # noqa: B007
        calls = itertools.count()
        sys.setprofile(profile)
        with pytest.raises(KeyboardInterrupt):
            session.infer([ONES, ONES])
        assert (session.infer([ONES, ONES])[0] == 2).all()
