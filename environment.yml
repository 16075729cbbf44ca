# From the project's folder: conda env create -f environment.yml && conda activate biascal
# pyproject.toml names the dependencies, and versions.txt pins them.
name: biascal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint versions.txt
      - --editable .[pdf,dask,jupyter]
      - hypothesis
      - nbval
      - pytest
      - pytest-xdist
