PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# LightGBM ignores the first, and takes as many threads as joblib counts cores.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1
# Each worker gets one long run of neighbouring tests, which share their fitted models. One that has
# finished takes over half of what the other has left.
PYTEST := pytest -q -n 2 --dist worksteal

.PHONY: demo test test-lowest docs install

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy alone would leave a core idle.
	$(BIN)/mypy & types=$$!; $(ONE_THREAD) $(BIN)/$(PYTEST) && wait $$types

test-lowest:
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install --quiet --requirement requirements-lowest.txt --editable .
	$(ONE_THREAD) build/lowest/bin/$(PYTEST)

docs: $(INSTALLED)
	$(ONE_THREAD) $(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
	$(BIN)/pytest -q docs/check_gallery.py
	@echo "The manual is in build/docs/index.html."

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.txt
	@# pip would compile on one core, and the packages' own tests too.
	$(BIN)/python -m compileall -q -j 0 -x '/tests/|/testing/_internal/' .venv/lib
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
