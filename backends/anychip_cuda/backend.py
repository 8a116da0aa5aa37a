"""The cuda backend's options, target and compiler. None of them needs torch."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from anychip import ModelError
from anychip.hal import (
    MODEL_FILE,
    Artifact,
    Backend,
    DeviceSpec,
    Driver,
    Framework,
    Graph,
    Preprocess,
    QuantizationScheme,
    Target,
    TrainingDevice,
    choice,
)
from anychip_cuda import toolkit, training
from anychip_cuda.options import OnnxOptions
from anychip_cuda.qdq import has_qdq
from anychip_cuda.toolkit import VendorLibraries

_NO_INT8 = (
    "The cuda provider has no int8 kernels, so this quantised model will be slower than its float "
    "one. provider=tensorrt runs a model from anychip.quantize in int8."
)


class CudaBackend(Backend):
    """The backend behind `anychip.open("cuda")`. A subclass may supply other vendor libraries."""

    device_options = frozenset({"decoder", "video"})
    packages = ("torch", "torchcodec", "triton", "onnxruntime", "onnxruntime-gpu")
    compile_options: ClassVar[Mapping[str, Any]] = attrs.asdict(OnnxOptions())
    # TensorRT takes no zero point and no int32 bias, and places the rest of the pairs itself.
    quantization_scheme = QuantizationScheme(
        activations="symmetric", placement="with-residuals", weight_limit=127, bias="float"
    )
    quantization_options: ClassVar[Mapping[str, Any]] = {"provider": "tensorrt"}

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._decoder = choice("decoder", spec.options.get("decoder", "nvjpeg"), ("nvjpeg", "host"))
        self._video = choice("video", spec.options.get("video", "chip"), ("chip", "host"))

    def vendor_libraries(self) -> VendorLibraries:
        return toolkit.load_installed(self.spec.index)

    def target(self) -> Target:
        """The artifact is ONNX, which suits every GPU. The provider compiles it as it loads."""
        return Target("cuda")

    def toolchain(self) -> Mapping[str, str]:
        import onnxruntime

        return {"onnxruntime": onnxruntime.__version__}

    def compile(
        self, graph: Graph, recipe: Preprocess | None, options: Mapping[str, Any]
    ) -> Artifact:
        from anychip_cuda.fitting import fit_to_gpu
        from anychip_cuda.float16 import convert_to_float16

        parsed = OnnxOptions.of(options)
        for spec in graph.signature.inputs + graph.signature.outputs:
            if spec.dtype.kind not in "biuf":
                raise ModelError(
                    f"{graph.name} has {spec.name!r} as {spec}. A GPU takes only numbers."
                )
        graph = fit_to_gpu(graph)
        files = graph.files
        if parsed.precision == "fp16" and parsed.provider == "cuda":  # TensorRT converts by itself.
            files = {MODEL_FILE: convert_to_float16(graph)}
        is_slow = parsed.provider == "cuda" and has_qdq(files[MODEL_FILE])
        return Artifact(files, MODEL_FILE, notes=[_NO_INT8] if is_slow else [])

    def open(self) -> Driver[Any]:
        libraries = self.vendor_libraries()  # It checks for torch, which these two import.
        from anychip_cuda.driver import CudaDriver
        from anychip_cuda.gpu import Gpu

        gpu = Gpu(libraries, self.spec.index)
        return CudaDriver(gpu, self._decoder == "nvjpeg", self._video == "chip")

    def training_device(self, framework: Framework, local_rank: int) -> TrainingDevice | None:
        return training.training_device(framework, self.spec.index + local_rank)
