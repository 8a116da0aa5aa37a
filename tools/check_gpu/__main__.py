"""Check the cuda backend on this machine's card, and write a report. It downloads nothing.

The exit status is 0 if every part ran on the card and passed, 1 if a part failed, and otherwise 3.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from tools.check_gpu.parts import TITLES
from tools.check_gpu.runner import ROOT, Runner, missing_requirements


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python3 -m tools.check_gpu", description=__doc__)
    add = parser.add_argument
    add("--backend", default=os.environ.get("ANYCHIP_BACKEND") or "cuda", help="such as cuda:1")
    add("--part", action="append", choices=TITLES, help="run only this part; may be repeated")
    add("--report", type=Path, default=ROOT / "build" / "gpu-report.json", help="the file to write")
    add("--installed", action="store_true", help="test the installed anychip, and build nothing")
    add("--timeout", type=float, default=1800, help="the most seconds for one part")
    options = parser.parse_args(arguments)
    if not re.match(r"cuda(-sim)?($|[:,])", options.backend):
        parser.error(f"the backend must be cuda or cuda-sim, not {options.backend!r}")
    try:  # now, and not after an hour. An earlier run's report must not pass for this one's.
        options.report.parent.mkdir(parents=True, exist_ok=True)
        options.report.write_text("")
    except OSError as error:
        parser.error(f"cannot write the report: {error}")

    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(options.backend, not options.installed, options.timeout, Path(scratch))
        report = runner.run(options.part or TITLES)
    options.report.write_text(json.dumps(report.as_json(runner.search_path), indent=1) + "\n")
    if missing := missing_requirements():
        print(f"\nanychip needs packages that are missing. Run: pip install {' '.join(missing)}")
    print(f"\n{report.as_text()}\nThe file to send: {options.report}")
    return report.exit_status


if __name__ == "__main__":
    sys.exit(main())
