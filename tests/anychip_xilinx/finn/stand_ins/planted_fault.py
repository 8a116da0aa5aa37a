"""Part of the sitecustomize of FINN's Python. It makes the method that a variable names fail."""

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

MODULE, OWNER, METHOD = os.environ["STAND_IN_FAULT"].rsplit(".", 2)


def fail(*_arguments):
    raise RuntimeError(f"a planted fault in {OWNER}")


class FaultLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        assert hasattr(getattr(module, OWNER), METHOD)
        setattr(getattr(module, OWNER), METHOD, fail)


class FaultFinder:
    @staticmethod
    def find_spec(name, path, _target=None):
        if name != MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = FaultLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, FaultFinder)
