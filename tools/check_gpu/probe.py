"""Opens the device, and writes what it is to the file that is named. It runs as a child process."""

import json
import sys
from pathlib import Path
from typing import Any


def describe() -> dict[str, Any]:
    import anychip

    try:
        with anychip.open() as device:
            found = {"name": device.description, "simulated": device.backend.is_simulated()}
            if found["simulated"]:
                return found
            import torch

            major, minor = torch.cuda.get_device_capability(device.spec.index)
            found |= {"compute_capability": f"{major}.{minor}", "cuda": torch.version.cuda}
            return found
    except anychip.UnavailableError as error:
        return {"unavailable": str(error)}


if __name__ == "__main__":
    try:
        description = describe()
    except ModuleNotFoundError as missing:
        description = {"unavailable": str(missing)}
    Path(sys.argv[1]).write_text(json.dumps(description))
