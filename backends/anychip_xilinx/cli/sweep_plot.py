"""A sweep as a chart."""

from anychip import hal
from anychip_xilinx.cli.sweep_result import Sweep


def plot_sweep(sweep: Sweep, path: str) -> None:
    room, rates = sweep.board.room, [point.fps for point in sweep.points]
    with hal.plotting(path, sweep.title, (10, 5)) as figure:
        chart = figure.subplots()
        for index, name in enumerate(sweep.limits):
            shares = [100 * point.resources[name] / room[name] for point in sweep.points]
            label = f"{name}, of {room[name]:,}"
            size = 11 - 2.5 * index  # Unused resources lie on each other.
            chart.plot(rates, shares, "o-", color=f"C{index}", markersize=size, label=label)
        if any(point.comparator_luts for point in sweep.points):
            luts = [point.resources["LUT"] + point.comparator_luts for point in sweep.points]
            shares = [100 * count / room["LUT"] for count in luts]
            chart.plot(rates, shares, ":", color="C0", label="LUT with comparators")

        chart.axhline(100, color="black", label=f"All of the {sweep.board.name}")
        for index, (name, most) in enumerate(sweep.limits.items()):
            if most < room[name]:
                dashes = (4 * index, (4, 12))  # staggered, as two limits may lie on each other
                label = f"Limit of {most:,} {name}"
                chart.axhline(100 * most / room[name], color=f"C{index}", ls=dashes, label=label)

        rate = "Estimated frames a second"
        if sweep.part:
            rate += " of the FPGA's part alone. The host sets the model's rate."
        chart.set(xlabel=rate, ylabel="Estimated share of the board, in percent")
        chart.set_xscale("log" if rates[0] else "linear")
        chart.xaxis.set_major_formatter("{x:,.0f}")  # Matplotlib's own labels are formulas.
        chart.xaxis.set_minor_formatter("{x:,.0f}" if rates[-1] < 10 * rates[0] else "")
        chart.set_ylim(bottom=-2)
        chart.grid(alpha=0.3)
        chart.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
