PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := outputs/demo-run/demo
# Any Python can install uv, which then finds or downloads the one in .python-version.
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(VENV) --constraint constraints.txt --editable
# torch is needed for a local GPU, for SLURM's GPU jobs and for the paper's network.
NEEDS_TORCH := $(shell nvidia-smi --list-gpus 2>/dev/null | grep GPU)$(CLUSTER)$(filter paper %paper.toml,$(RECIPE))
GPU_EXTRA := $(if $(NEEDS_TORCH),$(VENV)/.installed-gpu)

# Modules are compiled on first import, and cached: a survey imports only a fraction of the installed files.
unexport PYTHONDONTWRITEBYTECODE

# Paths reach the shell as environment variables, so that spaces and quotes in them stay text.
export RUN OUT RECIPE MODEL TRACK REVIEW SCHEDULER CLUSTER WORKERS

.PHONY: survey test bench schemas pins

survey: $(VENV)/.installed $(GPU_EXTRA) $(if $(RUN),,$(DEMO)/run.toml)
	@runs="$${RUN:-$(DEMO)}"; \
	if [ -z "$$RUN" ]; then TRACK="$${TRACK:-$(DEMO)/track.geojson}"; fi; \
	if [ -e "$$runs" ]; then set -- "$$runs"; else set -- $$runs; fi; \
	$(BIN)/railsky survey "$$@" $${OUT:+--out "$$OUT"} $${RECIPE:+--recipe "$$RECIPE"} $${MODEL:+--model "$$MODEL"} \
		$${TRACK:+--track "$$TRACK"} $${REVIEW:+--review "$$REVIEW"} \
		$${SCHEDULER:+--scheduler "$$SCHEDULER"} $${CLUSTER:+--cluster "$$CLUSTER"} \
		$${WORKERS:+--workers "$$WORKERS"} $(if $(ADD),--add)

test: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

bench: $(VENV)/.installed-test
	$(BIN)/python benchmarks/run.py $(BENCH)

schemas: $(VENV)/.installed-train
	$(BIN)/python schemas/generate.py
	$(BIN)/python docs/generate_api.py

# The latest releases that fit together, for every platform.
pins: $(UV)
	$(UV) pip compile --quiet --universal --upgrade --all-extras --no-annotate --no-header pyproject.toml -o constraints.txt

$(DEMO)/run.toml: pipeline/railsky/simulation/demo_run.py | $(VENV)/.installed
	$(BIN)/railsky demo $(DEMO)

# In this directory, pyenv would obey .python-version and fail unless it has that version.
$(UV):
	cd / && $(PYTHON) -m venv "$$OLDPWD/.uv"
	.uv/bin/python -m pip install --quiet 'uv>=0.14'

# An environment of another Python version, such as an earlier release's, is replaced.
$(VENV)/.python-version: .python-version | $(UV)
	$(BIN)/python --version 2>/dev/null | grep -qF " $$(cat $<)." || $(UV) venv --quiet --clear --seed $(VENV)
	cp $< $@

$(VENV)/.installed: $(VENV)/.python-version pyproject.toml constraints.txt | $(UV)
	@echo 'Installing railsky into $(VENV)'
	$(INSTALL) '.[cluster]'
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed | $(UV)
	$(INSTALL) '.[$*]'
	touch $@
