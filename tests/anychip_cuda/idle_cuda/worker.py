"""Runs in a process of its own, where onnxruntime is the GPU's build and torch is never loaded."""

import ctypes
import sys


def start(package, libraries):
    assert not {"onnxruntime", "torch"} & sys.modules.keys()
    sys.path.insert(0, str(package))
    for path in libraries:  # The provider then finds them loaded, and never looks for real ones.
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def divide(path):
    """Opens a bundle as the driver does. Returns the operators on the GPU and those on the CPU."""
    import onnxruntime

    import anychip
    from anychip_cuda.onnx_session import open_on_gpu

    session = open_on_gpu(onnxruntime, anychip.Bundle.load(path), 0, lambda error: None)
    operators = {"CUDAExecutionProvider": set(), "CPUExecutionProvider": set()}
    for part in session.get_provider_graph_assignment_info():
        operators[part.ep_name] |= {node.op_type for node in part.get_nodes()}
    return tuple(operators.values())
