"""design.json, from which the runner works, and the reports that a bundle keeps beside it."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from anychip_xilinx.board.model import FORMAT_VERSION

_REPORTS = (
    *("estimate_layer_cycles.json", "estimate_layer_resources.json", "op_and_param_counts.json"),
    *("estimate_network_performance.json", "time_per_step.json", "auto_folding_config.json"),
    *("applied_folding_config.json", "final_hw_config.json", "rtlsim_performance.json"),
    *("post_synth_resources.json", "post_route_timing.rpt", "ooc_synth_and_timing.json"),
    "fifo_sizing.json",
)


def design_file(
    inputs: Sequence[Mapping[str, Any]],
    outputs: Sequence[Mapping[str, Any]],
    accelerator: Mapping[str, Any],
    before: Sequence[Mapping[str, Any]] = (),
    after: Sequence[Mapping[str, Any]] = (),
) -> bytes:
    design = {
        "format_version": FORMAT_VERSION,
        "inputs": inputs,
        "outputs": outputs,
        "before": before,
        "accelerator": accelerator,
        "after": after,
    }
    return json.dumps(design, indent=2).encode()


def reports_in(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """By their bare names, since the two FINNs put them in different folders."""
    named = ((posixpath.basename(path), data) for path, data in sorted(files.items()))
    return {name: data for name, data in named if name in _REPORTS}
