"""The deployed `run` script's program."""

import argparse
import os
import sys

import numpy as np

from . import BoardError, Model
from .server import serve


def main() -> None:
    parser = argparse.ArgumentParser("run", description="Run the deployed model on the FPGA.")
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="each input's .npy, then each output's"
    )
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.epilog = (
        "`run PROGRAM.py ARGUMENT...` runs your program, which can import anychip_board."
    )
    arguments = parser.parse_args()
    if arguments.serve:
        serve()
        return
    try:
        with Model() as model:
            count = len(model.inputs)
            if len(arguments.files) != count + len(model.outputs):
                parser.error(f"name {count} input files, then {len(model.outputs)} output files")
            outputs = model(
                *(np.load(path, allow_pickle=False) for path in arguments.files[:count])
            )
        for path, array in zip(arguments.files[count:], outputs):
            with open(f"{path}.partial", "wb") as file:
                np.save(file, array)
            os.replace(f"{path}.partial", path)
    except (BoardError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
