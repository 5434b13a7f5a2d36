# Needs only make and Python 3.11 or later. Everything is installed under this folder,
# apart from RabbitMQ, which goes in the user's cache folder.

PYTHON ?= python3
COMPOSE ?= docker compose
STACK_ARGS ?= --build
SEEDS ?= 0 10000
VENV := .venv
BIN := $(VENV)/bin
# Under PYTHONDONTWRITEBYTECODE, each of the many processes would compile all that it imports.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt

.PHONY: help setup demo test test-long test-comparing test-pythons test-slurm soak check docs format bench stack test-stack test-vm constraints clean

help:
	@echo "make demo            run a sweep on a throwaway cluster"
	@echo "make test            run the tests, on both transports"
	@echo "make test-long       run the longest scenarios"
	@echo "make test-comparing  compare Runrig with a process pool, a shell, and another user's view"
	@echo "make test-pythons    try the wheel in conda's oldest and newest Python, and at its lower bounds"
	@echo "make test-slurm      run Slurm's commands against its recording, and against real tools"
	@echo "make soak            run 10,000 seeds of the simulator; SEEDS='FIRST COUNT' for others"
	@echo "make stack           start the container stack, and log in to it"
	@echo "make test-stack      try the stack on podman, with stand-in images (root, on Debian)"
	@echo "make test-vm         try the systemd units and cgroup v2 in QEMU (root, on Debian)"
	@echo "make check           ruff, mypy and import-linter"
	@echo "make format          let ruff mend what it can"
	@echo "make docs            write the reference pages that are generated from the source"
	@echo "make bench           measure Runrig beside its peers"
	@echo "make constraints     pin the newest versions of the dependencies"

$(BIN)/uv:
	$(PYTHON) tools/bootstrap.py $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[broker,postgres,s3]'
	@touch $@

$(VENV)/.dev: $(VENV)/.run
	$(INSTALL) --editable '.[opencl,plot]' --group dev
	@touch $@

$(VENV)/.bench: $(VENV)/.run
	$(INSTALL) --group bench
	@touch $@

# If this fails, the benchmarks say that TaskVine is left out.
$(VENV)/taskvine: | $(BIN)/uv
	-micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --override-channels \
		--channel conda-forge ndcctools=7.16.4

# Apart, since Snakemake holds back packages that Runrig uses too.
$(VENV)/.clients: pyproject.toml tests/slurm/constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/clients
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)/clients/bin/python \
		--constraints tests/slurm/constraints.txt --group clients
	@touch $@

setup: $(VENV)/.dev

demo: $(VENV)/.run
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: $(VENV)/.dev
	@$(BIN)/python -m compileall -q client cluster services shared
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not long" $(ARGS)

test-long: $(VENV)/.dev
	@$(BIN)/python -m compileall -q client cluster services shared
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m long $(ARGS)

test-comparing: $(VENV)/.dev
	@$(BIN)/python -m compileall -q client cluster services shared
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/comparing $(ARGS)

test-pythons: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/pythons $(ARGS)

test-slurm: $(VENV)/.dev $(VENV)/.clients
	@$(BIN)/python -m compileall -q client cluster services shared
	$(BIN)/pytest --numprocesses 2 tests/slurm $(ARGS)

soak: $(VENV)/.run
	$(BIN)/python -m runrig_cluster.simulation.seeds $(SEEDS)

stack: $(VENV)/.run
	$(COMPOSE) up --detach --wait $(STACK_ARGS)
	@$(COMPOSE) exec -T gateway python3 -m runrig_cluster.stack token \
		| $(BIN)/runrig login https://127.0.0.1:$${RUNRIG_PORT:-7700}

test-stack: $(VENV)/.dev
	bash tests/stack/run.sh

test-vm: $(VENV)/.dev
	bash tests/vm/run.sh $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.dev
	$(BIN)/python -m tools.manual

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.bench $(VENV)/taskvine
	$(BIN)/python -m benchmarks $(ARGS)

constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 pyproject.toml \
		--all-extras --group dev --group bench --no-header --no-annotate -o constraints.txt
	$(BIN)/uv pip compile --quiet --upgrade --python-version 3.11 --group clients \
		--no-header --no-annotate -o tests/slurm/constraints.txt

clean:
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
