# Every target uses the active conda environment if it came from environment.yml, and otherwise .venv.
ifneq ($(wildcard $(CONDA_PREFIX)/conda-meta/nbval-*.json),)
PYTHON := $(CONDA_PREFIX)/bin/python
else
PYTHON := .venv/bin/python
READY := .venv/installed
BOOK_READY := .venv/book-installed
endif
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

PYTHON3 ?= python3
THREADS ?= 1
PORT ?= 8000
PEERS := runs/peers
NODE_MODULES := docs/book/node_modules/.package-lock.json

.PHONY: reproduce test test-slow test-full book serve-book test-book update record lab lint bench gpu

reproduce: $(READY)  ## run every notebook and print the ledger
	$(PYTHON) -m ntkcompanion run $(ARGS)

test: $(READY)  ## the unit tests, and nbval on every notebook
	OMP_NUM_THREADS=$(THREADS) $(PYTHON) -m pytest -q -n auto --maxprocesses 8 $(ARGS)

test-slow: $(READY)  ## the wheel, dask, full-size MNIST and the planted errors
	OMP_NUM_THREADS=$(THREADS) $(PYTHON) -m pytest -q -n auto --maxprocesses 8 --dist load -m slow tests

test-full: test test-slow

book: $(BOOK_READY) $(NODE_MODULES)  ## build site/ from the stored notebooks and docs; needs Node.js
	$(PYTHON) -m docs.book

serve-book:  ## serve site/ to this computer only, so that its live cells can run
	@test -f site/index.html || $(MAKE) book
	$(PYTHON3) -m http.server --bind 127.0.0.1 --directory site $(PORT)

test-book: book  ## drive the book and a run's report in Chromium
	OMP_NUM_THREADS=$(THREADS) $(PYTHON) -m pytest -q tests/book $(ARGS)

update: $(READY)  ## rewrite the stored notebooks, figures, ledger and gallery
	$(PYTHON) -m ntkcompanion update $(ARGS)

record: $(READY)  ## rewrite data/results/ at the papers' scale; ARGS="--device cuda" uses a GPU
	$(PYTHON) -m ntkcompanion record $(ARGS)

lab: $(READY)
	$(PYTHON) -m ntkcompanion._cli.lab $(ARGS)

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(dir $(PYTHON))lint-imports --no-cache

bench: $(READY) $(PEERS)/current/installed $(PEERS)/neural_tangents/installed  ## time the package beside its peers; ARGS="--short" takes 6 to 7 minutes
	$(PYTHON) benchmarks/run.py --peers $(PEERS) $(ARGS)

# Without CUDA, pytest would skip the GPU tests and succeed. Each later step runs even if an earlier one fails.
gpu: $(READY)  ## on a CUDA GPU: the GPU tests, every notebook and the benchmark
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA GPU')"
	status=0; \
	$(PYTHON) -m pytest -q -m gpu tests || status=1; \
	$(PYTHON) -m ntkcompanion run -p device cuda || status=1; \
	$(MAKE) $(PEERS)/jax_cuda/installed bench ARGS="--device cuda $(ARGS)" || status=1; \
	exit $$status

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON3) -m venv .venv
	$(PYTHON) -m pip install -c constraints.txt -e ".[dev]"
	touch $@

.venv/book-installed: .venv/installed
	$(PYTHON) -m pip install -c constraints.txt -e ".[book]"
	touch $@

$(NODE_MODULES): docs/book/package-lock.json
	@command -v npm >/dev/null || { echo "The book needs Node.js and npm: see docs/book.md" >&2; exit 1; }
	npm ci --prefix docs/book --ignore-scripts --no-audit --no-fund --loglevel error

$(PEERS)/%/installed: benchmarks/peers/%.txt
	$(PYTHON3) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@
