"""The sitecustomize of FINN's Python, which makes minimal FIFOs the default of its builds."""

import functools
import sys
from importlib.machinery import PathFinder, SourceFileLoader


class Loader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        config, defaults = module.DataflowBuildConfig, {"auto_fifo_depths": False}  # AMD's FINN
        if minimal := getattr(module.AutoFIFOSizingMethod, "FORCE_MINIMAL_FIFOS", None):
            defaults = {"auto_fifo_strategy": minimal}
        config.__init__ = functools.partialmethod(config.__init__, **defaults)


class Finder:
    @staticmethod
    def find_spec(name, path, _target=None):
        if name != "finn.builder.build_dataflow_config":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
