# Python comes from conda-forge and the rest from pyproject.toml, so the two cannot drift.
name: kfin
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - make
  - pip:
      - -c constraints.txt
      - -e .[dev]
