PYTHON ?= python$(shell cat .python-version)
TORCH ?= torch

# pip compiles nothing, as few of its modules are ever imported. Python must cache those.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: gpu train test docs test-integrations test-clusters

train: .venv/ready
	.venv/bin/python examples/train_dsam.py $(ARGS)

test: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
	.venv/bin/pytest -n auto --dist worksteal --ignore tests/integrations

docs: .venv/ready
	.venv/bin/sphinx-build --quiet --fail-on-warning docs build/docs

# The benchmark runs even if a test fails.
gpu: .venv/ready
	mkdir -p results/gpu
	timeout 180 .venv/bin/pytest -n auto tests/agents/test_cuda.py tests/agents/test_triton.py \
		tests/edgegym/test_backends.py > results/gpu/tests.txt 2>&1; status=$$?; \
	timeout 300 .venv/bin/python -m benchmarks.gpu > results/gpu/benchmark.txt 2>&1 || status=$$?; \
	cat results/gpu/*.txt; exit $$status

# This environment has pandas 2.3, under which times must be read the same.
test-integrations: .venv-integrations/ready
	.venv-integrations/bin/python -m pytest tests/integrations/test_libraries.py \
		tests/eua_gym/test_log_times.py tests/eua_gym/test_time_formats.py

test-clusters: .venv-integrations/ready
	.venv-integrations/bin/python -m pytest tests/integrations/test_clusters.py

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile "$(TORCH)" --editable ".[dev]"
	touch $@

# RLlib pins an older Gymnasium and Tianshou an older pandas, so they get an environment of their
# own, which shares the other packages.
PACKAGES = -c "import sysconfig; print(sysconfig.get_path('purelib'))"
.venv-integrations/ready: .venv/ready
	$(PYTHON) -m venv .venv-integrations
	.venv/bin/python $(PACKAGES) > "$$(.venv-integrations/bin/python $(PACKAGES))/shared.pth"
	.venv-integrations/bin/pip install --quiet --no-compile --editable ".[rllib,integrations]" "dask[distributed]"
	touch $@
