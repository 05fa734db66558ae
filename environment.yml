# Python and PyTorch come from conda-forge and the rest from pyproject.toml, so the two cannot drift.
name: kfin
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - make
  - pytorch-cpu=2.13.0  # pip would take the CUDA build on Linux, which is several GB
  - pip:
      - -c constraints.txt
      - -e .[dev]
