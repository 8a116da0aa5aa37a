# `make docs` builds the site. It loads nothing from the web, so it has the system's own fonts.
site_name: anychip
site_description: One Python API for vision models on CPUs, NVIDIA GPUs, Huawei Ascend and Xilinx FPGAs
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [tools/site/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.top, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra:
  generator: false

plugins:
  - search:
      separator: '[\s\-_.,:()=/`]+'  # so that "predict" finds `Model.predict`

markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Home: index.md
  - install.md
  - Tutorials:
      - tutorials/first-model.md
      - tutorials/detector.md
      - tutorials/fpga.md
      - tutorials/ascend-program.md
  - Guides:
      - guides/devices.md
      - guides/images.md
      - guides/preprocess.md
      - guides/models.md
      - guides/running.md
      - guides/results.md
      - guides/video.md
      - guides/hub.md
      - guides/validate.md
      - guides/quantize.md
      - guides/compare.md
      - guides/bench.md
      - guides/remote.md
      - guides/testing.md
      - guides/migrating.md
      - guides/datasets.md
  - Training:
      - guides/training/built-in-models.md
      - guides/training/training.md
      - guides/training/fine-tuning.md
      - guides/training/augmentation.md
      - guides/training/detection.md
      - guides/training/callbacks.md
      - guides/training/quantization-aware.md
      - guides/training/adversarial.md
      - guides/training/st-model-zoo.md
  - Chips:
      - chips/cpu.md
      - chips/cuda.md
      - chips/ascend.md
      - chips/ascend-simulator.md
      - chips/ascend-programs.md
      - chips/xilinx.md
      - chips/xilinx-simulator.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/formats.md
      - reference/limits.md
      - reference/performance.md
      - reference/benchmarks.md
      - glossary.md
  - Internals:
      - internals/architecture.md
      - internals/backends.md
