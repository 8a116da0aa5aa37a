"""The parts of the check, the tests that belong to each, and what their outcomes add up to."""

import collections
import dataclasses
import re
from collections.abc import Iterable
from typing import Any, Literal

Outcome = Literal["passed", "failed", "not run", "on the host", "not applicable"]
Verdict = Literal["passed", "FAILED", "INCOMPLETE", "NOT RUN", "SIMULATED"]
EXIT_PASSED, EXIT_FAILED, EXIT_INCOMPLETE = 0, 1, 3  # argparse and make use 2.

TITLES = {
    "images": "Images",
    "jpeg": "JPEG",
    "crops": "Crops",
    "streams": "Stream order",
    "onnx": "ONNX models",
    "tensorrt": "TensorRT int8",
    "torch": "torch modules",
    "video": "Video",
    "training": "Training",
    "benchmarks": "Benchmarks",
}
# The first pattern that is found in "file::test" decides. All other tests are of images.
_PATTERNS = {
    "benchmarks": r"^test_benchmarks\.py",
    "training": r"^test_training\.py",
    "video": r"^test_video\.py",
    "tensorrt": r"^test_tensorrt\.py|bundle_from_quantize",
    "torch": r"^test_torch\.py|torch-module",
    "onnx": r"^test_(models|onnx|quantised|results)\.py|::.*(model|threads_share)",
    "streams": r"^test_streams\.py",
    "crops": r"^test_crops\.py",
    "jpeg": r"jpeg|\[(de|en)code\]|test_encodes|any_size\[|fast_decoding|the_host_decodes",
}
# Steps that the driver leaves to the host on any card, by the test and the counted reason.
_MEANT_FOR_THE_HOST = [
    ("", r"does not (de|en)code (png|webp|bmp)"),
    ("cmyk", "only gray and YCbCr"),
    ("test_writes_", "has no video encoder"),
    ("test_pixels_pass_in_and_out", "does not read i420"),
    ("yuv422p|yuv444p", "only 4:2:0 frames"),
    ("h264-yuv420p10le", "NVDEC refused the stream"),
]
# It needs a filter that the chip lacks, and a GPU has them all.
NOT_APPLICABLE = "test_device.py::test_a_step_past_the_limits_is_counted_or_refused"


@dataclasses.dataclass
class Record:
    """What became of one test, or of a step that the tests need."""

    name: str
    outcome: Outcome
    reason: str = ""
    traceback: str = ""
    fallbacks: list[str] = dataclasses.field(default_factory=list)
    figures: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def part_of(test: str) -> str:
    return next((part for part, found in _PATTERNS.items() if re.search(found, test)), "images")


def is_meant_for_the_host(test: str, reason: str) -> bool:
    return any(re.search(a, test) and re.search(b, reason) for a, b in _MEANT_FOR_THE_HOST)


def verdict_of(records: Iterable[Record], on_card: bool) -> Verdict:
    counts = collections.Counter(record.outcome for record in records)
    if counts["failed"]:
        return "FAILED"
    if not counts["passed"]:
        return "NOT RUN"
    if counts["not run"] or counts["on the host"]:
        return "INCOMPLETE"
    return "passed" if on_card else "SIMULATED"


def exit_status(verdicts: Iterable[Verdict]) -> int:
    found = set(verdicts)
    if "FAILED" in found:
        return EXIT_FAILED
    return EXIT_PASSED if found == {"passed"} else EXIT_INCOMPLETE
