"""Opens a bundle on ONNX Runtime's CUDA or TensorRT provider, and checks what the GPU took."""

from collections.abc import Callable, Mapping
from typing import Any

from anychip import Error, ModelError, UnavailableError
from anychip.hal import MODEL_FILE, Bundle, first_line
from anychip_cpu import int8, open_session
from anychip_cpu.runtime_errors import RUNTIME_ERRORS
from anychip_cuda.options import OnnxOptions
from anychip_cuda.qdq import has_qdq
from anychip_cuda.toolkit import ORT_SWAP

_CUDA, _TENSORRT, _CPU = (f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "CPU"))
_ERRORS_ONLY = 3  # A provider that fails to load says why only in this log.
# It would make float biases int32, which only the CPU can dequantise.
_KEEP_FLOAT_BIASES = frozenset({"WeightBiasQuantization"})


def open_on_gpu(
    runtime: Any, bundle: Bundle, index: int, failure: Callable[[Exception], Error | None]
) -> Any:
    """An `InferenceSession` on GPU `index`. `failure` explains an error that is the GPU's fault."""
    options = OnnxOptions.of(bundle.manifest.options)

    def start(model: bytes) -> Any:
        try:
            return _start(runtime, {**bundle.files, MODEL_FILE: model}, options, index)
        except Error:  # It is explained already.
            raise
        except RUNTIME_ERRORS as error:
            if "install TensorRT libraries" in str(error):
                raise UnavailableError("TensorRT is missing. Put it on LD_LIBRARY_PATH.") from error
            raise failure(error) or ModelError(
                f"{bundle.name} does not load on the GPU: {first_line(error)}."
            ) from error

    data = bundle.files[MODEL_FILE]
    if options.cpu_operators:  # Most integer operators have no GPU kernel.
        return start(int8.exact(data, qdq=False).model)
    session = start(data)
    if not _on_the_cpu(session):
        return session

    import onnx  # only now, since it is slow to import

    from anychip_cuda.cpu_nodes import without_gpu_kernels
    from anychip_cuda.graph_walk import name_nodes, opset_of

    model = onnx.load_model_from_string(data)
    operators = without_gpu_kernels(model, _on_the_cpu(session))
    if operators and name_nodes(model.graph):  # A namesake may have been taken for the CPU's node.
        del session
        session = start(model.SerializeToString())
        operators = without_gpu_kernels(model, _on_the_cpu(session))
    if operators:
        raise ModelError(
            f"{bundle.name} would run partly on the CPU, since ONNX Runtime has no GPU kernel for "
            f"{', '.join(operators)} at opset {opset_of(model)}. Change the model, or compile "
            "with cpu_operators=true."
        )
    return session


def _start(runtime: Any, files: Mapping[str, bytes], options: OnnxOptions, index: int) -> Any:
    providers: dict[str, dict[str, Any]] = {_CUDA: {"device_id": index}}
    is_qdq = has_qdq(files[MODEL_FILE])
    if options.provider == "tensorrt":  # CUDA takes the nodes that TensorRT does not.
        tensorrt = {"device_id": index, "trt_fp16_enable": options.precision == "fp16"}
        tensorrt["trt_int8_enable"] = is_qdq  # With no pairs it would want a calibration table.
        providers = {_TENSORRT: tensorrt, **providers}
    if missing := providers.keys() - set(runtime.get_available_providers()):
        raise UnavailableError(f"This ONNX Runtime has no {min(missing)}. Run: {ORT_SWAP}")
    if not hasattr(runtime.OrtValue, "__dlpack__"):
        raise UnavailableError(f"The backend needs ONNX Runtime 1.26 or later. Run: {ORT_SWAP}")

    settings = runtime.SessionOptions()
    settings.log_severity_level = _ERRORS_ONLY
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if is_qdq and options.provider == "tensorrt":
        # ONNX Runtime would move pairs and make biases int32, which TensorRT cannot build.
        settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    disabled = int8.harmful_optimizers(files[MODEL_FILE]) | _KEEP_FLOAT_BIASES
    session = open_session(
        runtime, files, settings, list(providers.items()), disabled_optimizers=disabled
    )
    if dropped := providers.keys() - set(session.get_providers()):
        raise UnavailableError(
            f"ONNX Runtime could not start its {min(dropped)}, and would have run without it. "
            "Its message above names the library that it lacks: the build of onnxruntime-gpu "
            "must match torch's CUDA and cuDNN, and TensorRT must be on LD_LIBRARY_PATH."
        )
    return session


def _on_the_cpu(session: Any) -> set[tuple[str, str]]:
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == _CPU]
    return {(node.name, node.op_type) for part in parts for node in part.get_nodes()}
