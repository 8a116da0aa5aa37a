"""Turns a network's floats into integer layers, and finds what must stay on the host.

Each tensor on the FPGA is a known function of a stream of integers. Scales, batch norms and
activations only add to that function, and a quantiser turns it into thresholds.
"""
