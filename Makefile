PYTHON ?= python3
FIELD_ENVS ?= .venv-field
PIP = bin/python -m pip install --quiet --disable-pip-version-check --no-compile
OLD_LIGHTNING = $(addprefix .venv-test/old-lightning/,1.5.0 1.6.0 1.9.5)

# pip would spend minutes compiling modules that are never imported. Python caches those that are, if it is allowed to.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test slow old-lightning lint benchmark searches first-contact gpu field cluster

demo: .venv-demo/installed
	@.venv-demo/bin/torchwhy demo

# A file's tests stay on one worker, so that they can share a recording.
# Many tests wait for the processes that they start, so three workers keep two cores busy.
test: .venv-test/installed old-lightning
	.venv-test/bin/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --quiet -m "not slow" $(ARGS)

slow: .venv-test/installed
	.venv-test/bin/pytest --numprocesses 2 --quiet -m slow $(ARGS)

old-lightning: $(OLD_LIGHTNING)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

benchmark: .venv-test/installed .venv-test/peers
	.venv-test/bin/python benchmarks/accuracy.py
	.venv-test/bin/python benchmarks/sampler.py
	.venv-test/bin/python benchmarks/growth.py
	.venv-test/bin/python benchmarks/following.py
	.venv-test/bin/python benchmarks/long_logs.py
	.venv-test/bin/python benchmarks/overhead.py --peers .venv-test/peers

searches: .venv-test/installed
	.venv-test/bin/python benchmarks/searches.py $(ARGS)

first-contact: .venv-test/installed
	.venv-test/$(PIP) --constraint requirements/pins.txt pandas
	.venv-test/bin/python benchmarks/first_contact.py $(ARGS)
	.venv-test/bin/python -m benchmarks.remedies --diagnose

# Without the first line, the loops would pass on the stand-in. They run one at a time, so that each has the GPU alone.
gpu: .venv-test/installed
	@.venv-test/bin/python -c "import sys, torch; torch.cuda.is_available() or sys.exit( \
		f'make gpu needs a real GPU, and torch {torch.__version__} in .venv-test finds none.')"
	.venv-test/bin/pytest --quiet -rs tests/test_real_gpu.py tests/test_gpu_*.py $(ARGS)
	.venv-test/bin/python benchmarks/gpu.py

field: .venv-test/installed
	.venv-test/bin/python field/run.py --envs $(FIELD_ENVS) $(ARGS)

cluster: .venv-test/installed
	.venv-test/bin/python -m cluster --envs $(FIELD_ENVS) $(ARGS)

# The last two commands fill Python's cache, so that the first recording does not time the compiling of its imports.
.PRECIOUS: .venv-%/installed
.venv-%/installed: pyproject.toml $(wildcard requirements/*.txt)
	@echo "Setting up .venv-$*. This takes a few minutes, once."
	$(PYTHON) -m venv .venv-$*
	.venv-$*/$(PIP) --requirement requirements/$*.txt --editable .
	.venv-$*/bin/python -m compileall -q src
	.venv-$*/bin/python -c "import lightning, torch._dynamo"
	@touch $@

# Other profilers, kept apart so that the tests never import them.
.venv-test/peers: | .venv-test/installed
	.venv-test/$(PIP) --no-deps --upgrade --target $@.partial --requirement requirements/peers.txt
	@mv $@.partial $@

# Each in a folder of its own, which the tests put on PYTHONPATH, so that they all share one torch.
.venv-test/old-lightning/%: | .venv-test/installed
	.venv-test/$(PIP) --no-deps --upgrade --target $@.partial pytorch-lightning==$* \
		torchmetrics==0.7.3 pyDeprecate==0.3.1 setuptools==69.5.1 future==1.0.0 six==1.17.0
	@mv $@.partial $@
