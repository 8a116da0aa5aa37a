"""Builds the hardware layers in model.onnx, as job.json says."""

from __future__ import annotations

import functools
import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from . import environment
from .channel import ask, emit
from .refusal import Refusal

Step = Callable[[Any, Any], Any]


def step_check_fit(model: Any, config: Any) -> Any:
    """The caller reads the estimates, and decides whether the long steps are worth starting."""
    from .folding import describe_all

    for node in model.graph.node:  # It outlasts FINN's renaming.
        node.doc_string = node.name
    model.save("dataflow.onnx")
    ask("estimated", describe_all(model, config))
    return model


def announce(step: Step, number: int, count: int) -> Step:
    @functools.wraps(step)
    def run(model: Any, config: Any) -> Any:
        name = step.__name__.removeprefix("step_").replace("_", " ")
        emit("step", f"{number} of {count}: {name}")
        try:
            return step(model, config)
        except Exception as error:
            event = "refused" if isinstance(error, Refusal) else "failed"
            emit(event, str(error) or type(error).__name__)
            raise

    return run


def list_steps(job: dict[str, Any]) -> list[Step]:
    from finn.builder.build_dataflow_config import default_build_dataflow_steps
    from finn.builder.build_dataflow_steps import build_dataflow_step_lookup as finns

    from . import amd, datatypes, folding, shell

    def for_amd(step: Step) -> list[Step]:
        return [] if environment.is_finn_plus() else [step]

    steps: list[Step] = [
        *for_amd(amd.step_use_older_units),
        datatypes.step_set_datatypes,
        finns["step_specialize_layers"],
        finns["step_target_fps_parallelization"],
        folding.step_widen_long_layers,
        folding.step_check_folding(job),
        finns["step_apply_folding_config"],
        datatypes.step_clip_thresholds,
        *for_amd(amd.step_widen_sums),
        folding.step_choose_folding(job),
        finns["step_generate_estimate_reports"],
        step_check_fit,
        *for_amd(amd.step_convert_widths),
    ]
    start = default_build_dataflow_steps.index("step_generate_estimate_reports") + 1
    *with_vivado, driver, package = default_build_dataflow_steps[start:]
    if not job["synthesise"]:
        steps.append(shell.step_generate_code)
    else:
        steps.append(shell.step_rehearse(driver))
        for name in with_vivado:
            steps.append(finns[name])
            if name == "step_generate_hardware":
                steps.append(folding.step_record_final_config)
    return [*steps, shell.step_name_weights, finns[driver], finns[package]]


def main() -> int:
    with open("job.json", "rb") as file:
        job = json.load(file)
    gc.disable()  # Searching FINN's modules for garbage, now and at exit, would take two seconds.
    try:
        environment.prepare(job["synthesise"])
    except Refusal as error:
        emit("refused", str(error))
        return 1

    from finn.builder import build_dataflow
    from finn.builder import build_dataflow_config as options

    from . import folding, partitioning

    partitioning.visit_each_node_once()
    steps = list_steps(job)
    gc.freeze()
    gc.enable()
    outputs = ["ESTIMATE_REPORTS", "PYNQ_DRIVER", "DEPLOYMENT_PACKAGE"]
    if job["synthesise"]:
        outputs.append("BITFILE")
    config = options.DataflowBuildConfig(
        output_dir=os.path.abspath("output"),
        board=job["board"],
        shell_flow_type=options.ShellFlowType.VIVADO_ZYNQ,
        synth_clk_period_ns=job["clock_ns"],
        target_fps=job["target_fps"],
        folding_config_file=folding.folding_file(job),
        generate_outputs=[options.DataflowOutputType[name] for name in outputs],
        steps=[announce(step, i + 1, len(steps)) for i, step in enumerate(steps)],
        enable_build_pdb_debug=False,
    )
    os.makedirs("output/bitfile")  # AMD's FINN packs it even when it made none.
    return int(build_dataflow.build_dataflow_cfg("model.onnx", config) != 0)


if __name__ == "__main__":
    sys.exit(main())
