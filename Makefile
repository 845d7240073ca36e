# In an environment that is already set up, such as conda's: make test BIN="$CONDA_PREFIX/bin" READY=
BIN ?= .venv/bin
READY ?= .venv/.ready
# uv provides the Python in .python-version. Where it is missing, any python3 installs it into .uv.
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: figures test lab notebooks site setup-cells constraints

figures: $(READY)
	$(BIN)/gramstyle reproduce

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	GRAMSTYLE_PROFILE=smoke OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadscope

lab: $(READY)
	GOMP_SPINCOUNT=10000 $(BIN)/jupyter lab notebooks

notebooks: $(READY)
	$(BIN)/gramstyle reproduce --update-notebooks

site: $(READY)
	$(BIN)/sphinx-build -W -q -d build/doctrees -c docs . site

setup-cells: $(READY)
	$(BIN)/python -m gramstyle.course.setup_cell

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version 3.12 --upgrade \
		--no-annotate --custom-compile-command "make constraints" --quiet -o constraints.txt

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear --seed .venv

.venv/.ready: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	@echo "Installing PyTorch, Jupyter and the tools into .venv (a download of up to 3 GB)."
	$(UV) pip install --python .venv --constraints constraints.txt -e ".[dev]"
	@echo "Fetching VGG16 from huggingface.co (550 MB), unless it is cached."
	.venv/bin/python -c "import gramstyle; gramstyle.load('plain')"
	touch $@
