"""`tools.py FOLDER vivado|vitis_hls ... SCRIPT`. It starts often, so it imports little."""

import os
import re
import sys
from pathlib import Path

TIMING = """
| Design Timing Summary
| ---------------------
------------------------------------------------------------------------------------------------

    WNS(ns)      TNS(ns)  TNS Failing Endpoints  TNS Total Endpoints      WHS(ns)      THS(ns)
    -------      -------  ---------------------  -------------------      -------      -------
     {}      -31.204                    212                40310        0.013        0.000
"""
USED = {"Instance": "(top)", "Total LUTs": 9000, "FFs": 12000, "RAMB36": 2, "RAMB18": 1}


def write(path, content=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def setting(script, name):
    return re.search(rf'^set {name} "?([^"\n]+)', script, re.MULTILINE)[1]


def absent(paths):
    return [
        f"ERROR: [Stand-in] {path} does not exist" for path in paths if not os.path.exists(path)
    ]


def hls(script):
    top = setting(script, "config_toplevelfxn")
    solution = Path(setting(script, "config_proj_name"), "sol1", "impl")
    for folder in ("verilog", "ip/hdl/verilog"):
        write(solution / folder / f"{top}.v")
    source = f"{setting(script, 'config_hwsrcdir')}/top_{top}.cpp"
    return absent([source, *(setting(script, f"config_{n}dir") for n in ("bnnlib", "customhls"))])


def stitch(script):
    added = re.findall(r"^add_files .*?(/\S+)$", script, re.MULTILINE)
    for path in added:
        if path.startswith(f"{os.getcwd()}/"):  # Vivado's own make_wrapper writes it.
            write(path)
    write("all_verilog_srcs.txt", "".join(f"{path}\n" for path in added))
    write("ip/component.xml")
    return absent(added)


def link(script):
    part = setting(script, "FPGA_PART")
    is_ultrascale = not part.startswith("xc7")
    if not is_ultrascale:  # A header has 7z020clg400 for xc7z020clg400-1.
        part = part.removeprefix("xc").partition("-")[0]
    payload, header = (
        b"A stand-in made this, and it holds no design.",
        b"\0\x09" + bytes(9) + b"\0\1",
    )
    for letter, text in zip("abcd", ("top_wrapper", part, "2026/01/01", "12:00:00"), strict=True):
        header += letter.encode() + (len(text) + 1).to_bytes(2) + text.encode() + b"\0"
    run = Path("finn_zynq_link.runs", "impl_1")
    write(run / "top_wrapper.bit", header + b"e" + len(payload).to_bytes(4) + payload)
    slack = float(os.environ.get("STAND_IN_SLACK", 1))
    write(run / "top_wrapper_timing_summary_routed.rpt", TIMING.format(f"{slack:.3f}"))
    rows = ("".join(f'<tablecell contents="{c}"/>' for c in row) for row in (USED, USED.values()))
    write("synth_report.xml", f"<table><row>{'</row><row>'.join(rows)}</row></table>")
    write("finn_zynq_link.gen/sources_1/bd/top/hw_handoff/top.hwh", handoff(script, is_ultrascale))
    return []


def handoff(script, is_ultrascale):
    """With the processor's clock, and a MEMRANGE for each block that FINN gives an address."""
    key = "PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ" if is_ultrascale else "PCW_FPGA0_PERIPHERAL_FREQMHZ"
    number = re.search(rf"CONFIG\.{key} (?:\{{(\d+)|\[expr int\(\$FREQ_MHZ)", script)[1]
    mhz = number or setting(script, "FREQ_MHZ")
    blocks = re.findall(r"^\s*assign_axi_addr_proc (\w+)/", script, re.MULTILINE)
    spans = "".join(f'<MEMRANGE INSTANCE="{name}"/>' for name in blocks)
    return f'<EDKSYSTEM><PARAMETER NAME="{key}" VALUE="{mhz}"/>{spans}</EDKSYSTEM>'


def main(folder, tool, *arguments):
    script = Path(arguments[-1]).read_text()
    # The real tool also fails without a variable that its script reads.
    script = re.sub(r"\$::env\((\w+)\)", lambda match: os.environ[match[1]], script)
    job = hls if tool == "vitis_hls" else link if "create_project finn_zynq" in script else stitch
    with open(Path(folder, "calls"), "a") as calls:
        layer = [setting(script, "config_toplevelfxn")] if job is hls else []
        print(job.__name__, *layer, file=calls)
    planted = os.environ.get(f"STAND_IN_{job.__name__.upper()}_ERROR")
    errors = [planted, planted] if planted else job(script)  # Vivado repeats its errors.
    write(f"{tool}.log", "\n".join(["INFO: [Stand-in] Nothing is synthesised", *errors, ""]))
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
