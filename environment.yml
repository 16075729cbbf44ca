# From the project's folder: conda env create -f environment.yml && conda activate biascal
# pyproject.toml holds the full list of dependencies; pip adds those not named here.
name: biascal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - numpy
  - scipy
  - pandas
  - matplotlib-base
  - jupyterlab
  - jupytext
  - papermill
  - nbval
  - hypothesis
  - pytest
  - pytest-xdist
  - pip
  - pip:
      - --editable .[pdf,dask]
