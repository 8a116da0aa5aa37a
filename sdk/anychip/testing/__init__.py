"""The conformance suite: the definition of a backend, and the same for each of them.

    pytest --pyargs anychip.testing --anychip-backend SPEC

It makes its own inputs. Its oracles are Pillow, OpenCV and NumPy. A device's capabilities steer
it, and a backend's name never does.
"""
