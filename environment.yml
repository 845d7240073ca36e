name: gramstyle
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  # pip installs every package, JupyterLab and ipykernel included, so it replaces none of conda's.
  - pip:
      - -c constraints.txt
      - -e .[dev]
