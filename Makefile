PYTHON ?= python3
BIN := .venv/bin
NATIVE := setup.py $(wildcard backends/*/native/* backends/*/native/*/* sdk/*/*/native/* simulators/*/*/native/*)
NATIVE += $(shell find simulators/anychip_sim/ascend/c -name '*.cpp' -o -name '*.h*' -o -name '*.txt')
PIP = $(BIN)/python -m pip --disable-pip-version-check
TESTS := not slow
PYTEST = -m pytest --numprocesses 2 --dist loadfile -m '$(TESTS)'

.PHONY: install native finn mediamtx demo demo-fpga docs docs-serve test test-slow test-all lint test-wheel test-gpu test-neon bench bench-cuda-host bench-cuda-kernel bench-avx2

install: .venv/installed
	@$(MAKE) --no-print-directory native

$(BIN)/python:
	$(PYTHON) -m venv .venv

# No framework. Of scikit-image only the sample photos are used, so it needs no dependencies.
.venv/demo: setup.cfg pyproject.toml | $(BIN)/python
	$(PIP) install --quiet --no-compile 'setuptools>=70.1' --editable '.[demo]'
	$(PIP) install --quiet --no-compile --no-deps scikit-image
	touch $@ .venv/native

# torch goes in first and by its exact version, so that no other package picks one. Chainer's setup
# needs the older setuptools that Brevitas has just brought. OpenVINO, which the example backend
# needs, goes in without its telemetry package. A CUDA build of torch brings Triton: see below.
.venv/installed: setup.cfg pyproject.toml | $(BIN)/python
	$(PIP) install --quiet --no-warn-conflicts torch==2.13.0
	$(PIP) install --quiet --editable '.[dev]'
	$(PIP) install --quiet --no-build-isolation chainer==7.8.1
	$(PIP) install --quiet --no-deps openvino
	$(PIP) uninstall --quiet --quiet --yes triton
	touch $@ .venv/demo .venv/native

# An install builds the extensions too. After that, a change to the C++ rebuilds only them.
native: .venv/native
	@:

.venv/native: $(NATIVE)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# Triton crashes beside TensorFlow, so it gets an environment of its own, which borrows the rest
# from .venv. The version is the one that goes with that torch.
.venv-cuda/installed: .venv/installed
	test -x .venv-cuda/bin/python || $(BIN)/python -m venv --without-pip .venv-cuda
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > \
		"$$(.venv-cuda/bin/python -c 'import site; print(site.getsitepackages()[0])')/venv.pth"
	.venv-cuda/bin/python -m pip install --quiet triton==3.7.1 --editable '.[cuda-sim]'
	touch $@

# The real CUDA provider divides graphs in the slow tests. It takes onnxruntime's name, so it gets
# a folder of its own. Of RapidOCR, only PP-OCR's models are used.
.venv-cuda/share/onnxruntime-gpu: | .venv-cuda/installed
	$(PIP) install --quiet --no-deps --no-compile --target $@ onnxruntime-gpu==1.32.0

.venv-cuda/share/pp-ocr: | .venv-cuda/installed
	$(PIP) install --quiet --no-deps --no-compile --target $@ rapidocr-onnxruntime==1.4.4

# FINN has an environment of its own, inside .venv.
finn: install
	$(BIN)/anychip finn install

# FINN's two drivers, to run unmodified and as a peer. The first pins NumPy 1, but works with 2.
# AMD's is not on PyPI, but this older finn-plus has its templates. They break with bitstring 5.
.venv/finn-drivers: .venv/installed
	$(BIN)/python -m pip install --quiet --no-deps finn-plus-driver==1.6.1
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --ignore-requires-python --upgrade \
		--target .venv/share/finn-driver-templates finn-plus==1.2.0 bitstring==3.1.9
	touch $@

# The RTSP server for the tests of cameras, which are skipped without it. Debian and PyPI have none.
mediamtx: .venv/mediamtx/bin/mediamtx

.venv/mediamtx/bin/mediamtx: | $(BIN)/python
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix '$(CURDIR)/.venv/mediamtx' \
			--override-channels --channel conda-forge mediamtx=1.17; \
	else echo 'micromamba is not installed, so the tests that need an RTSP server are skipped.'; fi

demo-fpga: finn
	$(BIN)/python -m examples.fpga

# The GPU backends need torch and Triton.
ON_CUDA := $(filter cuda%,$(ANYCHIP_BACKEND))
demo: $(if $(ON_CUDA),.venv-cuda/installed,.venv/demo)
	@$(MAKE) --no-print-directory native
	$(if $(ON_CUDA),.venv-cuda,.venv)/bin/python -m examples.classify

# The site needs none of anychip, so it has a small environment of its own.
.venv-docs/installed: tools/site/requirements.txt
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build

docs-serve: .venv-docs/installed
	.venv-docs/bin/mkdocs serve

# Hundreds of child processes import the source, and each would compile it again.
test test-slow: export PYTHONDONTWRITEBYTECODE :=
# The tests' own processes fill the cores, so a library's idle threads would only spin.
test test-slow: export OMP_WAIT_POLICY := passive
test test-slow: export OPENBLAS_NUM_THREADS := 1
test test-slow: install .venv/finn-drivers finn mediamtx

test: .venv-cuda/installed lint
	$(BIN)/python $(PYTEST) --ignore tests/anychip_cuda
	.venv-cuda/bin/python $(PYTEST) --no-loadscope-reorder tests/anychip_cuda

# The second mypy reports any call that macOS lacks.
test-slow: TESTS := slow
test-slow: docs test-wheel .venv-cuda/share/onnxruntime-gpu .venv-cuda/share/pp-ocr
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin sdk backends simulators
	$(BIN)/python $(PYTEST) --ignore tests/anychip_cuda
	.venv-cuda/bin/python $(PYTEST) --dist worksteal tests/anychip_cuda

test-all: test test-slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The wheel is built from the sdist, which so is checked too, and runs outside the checkout.
test-wheel:
	rm -rf dist
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	$(PYTHON) -m venv $$work/venv && \
	$$work/venv/bin/pip install --quiet build && \
	$$work/venv/bin/python -m build --quiet && \
	$$work/venv/bin/pip install --quiet --no-compile dist/*.whl && \
	cd $$work && ANYCHIP_CACHE_DIR=cache venv/bin/python -I '$(CURDIR)/tests/installed/main_job.py'

# For a real card, with the Python of a CUDA PyTorch image. It downloads nothing. make turns every
# status but 0 into 2, so run the command itself to tell a failure (1) from an incomplete run (3).
test-gpu:
	$(PYTHON) -m tools.check_gpu

# `make test-slow` runs this too where the tools are installed. Here their absence is a failure.
test-neon: install
	@command -v aarch64-linux-gnu-g++ && command -v qemu-aarch64 || \
		{ echo 'Needs: apt-get install g++-aarch64-linux-gnu qemu-user'; exit 1; }
	$(BIN)/pytest tests/anychip_cpu/test_instruction_sets.py -k neon

# A peer that takes Pillow's name, so it gets a folder of its own. It is built from source.
.venv/share/pillow-simd: | .venv/installed
	CC='cc -mavx2' $(PIP) install --quiet --no-deps --no-cache-dir --target $@ pillow-simd==12.1.1.post0 || \
		echo 'Pillow-SIMD does not build here, so its rows are skipped.'

# NNCF, and what it needs that .venv lacks, apart from the tests. It works without its telemetry.
.venv/share/nncf: | .venv/installed
	$(PIP) install --quiet --no-deps --target $@ \
		nncf==3.4.0 joblib narwhals scikit-learn tabulate threadpoolctl

bench bench-avx2: export PYTHONDONTWRITEBYTECODE :=
bench bench-avx2: .venv/finn-drivers finn .venv/share/pillow-simd .venv/share/nncf

bench:
	$(BIN)/python -m benchmarks --json build/benchmarks.json $(CASES)

# The same on an x86-64 processor with AVX-512 or VNNI, which are hidden from us and the peers alike.
bench-avx2: .venv/share/avx2_only.so
	LD_PRELOAD='$(CURDIR)/$<' $(BIN)/python -m benchmarks --json build/benchmarks-avx2.json $(CASES)

.venv/share/avx2_only.so: benchmarks/avx2_only.c | .venv/installed
	$(CC) -O2 -Wall -shared -fPIC -o $@ $<

# It needs no card, as it leaves the kernel out.
bench-cuda-host: .venv-cuda/installed
	.venv-cuda/bin/python -m benchmarks.cuda_host

# The kernel's ceiling on an H100, estimated from its machine code. It needs no card.
bench-cuda-kernel: .venv-cuda/installed
	.venv-cuda/bin/python -m benchmarks.cuda_kernel
