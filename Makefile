# Every target does its own set-up. PYTHON is the interpreter that .venv is made from.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
NOTEBOOKS ?= $(sort $(wildcard notebooks/*.ipynb))
# The longest lesson starts first, or one core would end up waiting for it.
LONGEST := notebooks/18_%
# The models are small, so two processes of one thread each get more from two cores than one process of two threads.
JOBS ?= 2
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n $(JOBS)
GPU_TESTS := -q -rfEs -m gpu tests/test_gpu*.py

# Most installed modules are never imported, so each is compiled on first use, and must then be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab test check quick lint unit integration gpu gpu-report slow notebooks taught site gallery api constraints

demo: $(READY)
	$(BIN)/python -m kit unlearn --method decoy --train-on-retain-eval --out runs/demo

lab: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/jupyter lab --FileContentsManager.preferred_dir=notebooks

test: check
	$(MAKE) --old-file taught notebooks

# Teaching gains little from a second core, so it runs on one, beside the first tests.
check: $(READY)
	OMP_NUM_THREADS=1 $(MAKE) -j 2 taught quick
	$(MAKE) --old-file taught gpu slow

quick: lint
	$(PYTEST) -m "not slow and not gpu" --dist worksteal

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(READY)
	$(PYTEST) -m "not integration and not slow and not gpu" --dist worksteal

integration: $(READY)
	$(PYTEST) -m integration --dist worksteal

gpu: $(READY)
	if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; \
	then $(BIN)/pytest $(GPU_TESTS); \
	else $(MAKE) -j $(JOBS) simulated-ampere simulated-t4; fi

# The same tests on the device in tests/simulated_cuda, which is no GPU.
simulated-%: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --simulate $* $(GPU_TESTS)

# It installs nothing, so it needs no network: it takes .venv if there is one, and else PYTHON.
gpu-report:
	PYTHONPATH=.:$$PYTHONPATH $(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu_report.py $(FLAGS)

slow: taught
	$(PYTEST) -m "slow and not gpu" --dist worksteal --durations 5

# notebooks/conftest.py also runs the solution of each exercise.
notebooks: taught
	$(PYTEST) --dist loadfile --no-loadscope-reorder --nbval-lax --nbval-current-env \
		$(filter $(LONGEST),$(NOTEBOOKS)) $(filter-out $(LONGEST),$(NOTEBOOKS))

# The notebooks and the slow tests share these three models through the cache.
taught: $(READY)
	$(BIN)/python -c 'import kit; both = kit.load("EleutherAI/pythia-14m"), kit.data.authors(); kit.teach(*both); kit.retrain(*both, seed=1)'

# Write site/. It runs the lessons in NOTEBOOKS, and shows the others without outputs.
site: $(if $(NOTEBOOKS),taught,$(READY))
	$(BIN)/python scripts/build_site.py $(NOTEBOOKS)

gallery: site

# Write docs/api.md from the docstrings.
api: $(READY)
	$(BIN)/python scripts/api.py

# Pin what .venv holds now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

# torch goes first and alone, so that no other package's range chooses its build.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
