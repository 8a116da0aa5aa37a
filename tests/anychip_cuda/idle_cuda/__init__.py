"""CUDA libraries that compute nothing, so that the real onnxruntime-gpu starts with no card.

It then divides a graph between the GPU and the CPU as it would on a card. That verdict is all that
it gives: no kernel runs, so no test that uses it says anything about results or speed.
"""
