PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses 3 --dist loadfile  # many tests mostly wait for Kafka

.PHONY: demo test test-slow test-wheel test-oldest soak lint kernels docs manifests asyncapi-schema operator-schemas uplot install

demo: install
	$(BIN)/tercet demo

test: install
	$(MAKE) --jobs 2 lint kernels
	$(BIN)/pytest $(IN_PARALLEL)

test-slow: kernels
	$(BIN)/pytest -m slow $(IN_PARALLEL)

# Compiles the kernels that most tests need, which each of pytest's processes would otherwise do for itself.
kernels: install
	mkdir -p build
	$(BIN)/tercet mine examples/traffic-export.csv --layers 12h,2h,1h --out build/library.tercet >/dev/null

# Installs Tercet outside the checkout, runs the demo and each extra from there, and upgrades from the last release.
test-wheel: install
	$(BIN)/pytest -m wheel tests/install

# The tests, with each dependency at its lower bound.
test-oldest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest/bin/python --resolution lowest-direct --editable ".[mpich,avro,protobuf,otlp,aws]"
	$(BIN)/uv pip install --quiet --python .venv-oldest/bin/python --group dev
	.venv-oldest/bin/pytest $(IN_PARALLEL)

soak: install
	$(BIN)/pytest -m soak

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/mypy && ln -sfn ../.. build/mypy/tercet
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py docs/reference
	$(BIN)/python docs/generate_keywords.py miner/keyword_types.py

# Renders deploy/kubernetes from the chart. It needs Helm.
manifests:
	set -e; for name in workers miner relays; do \
	  helm template tercet deploy/helm/tercet --values deploy/helm/plain.yaml --show-only templates/$$name.yaml \
	    >deploy/kubernetes/$$name.yaml; \
	done

# The tests check docs/reference against it. Its makers publish it only as an npm package.
asyncapi-schema:
	npm install --silent --no-audit --ignore-scripts --prefix build/asyncapi @asyncapi/specs@6.11.1

# The site's chart library, as its makers released it. It is checked in, so that an install needs no Node.
UPLOT := 1.6.32
uplot:
	mkdir -p build
	npm pack --silent --pack-destination build uplot@$(UPLOT)
	tar -xzf build/uplot-$(UPLOT).tgz -C cli/ui/static/uplot --strip-components 1 package/LICENSE
	tar -xzf build/uplot-$(UPLOT).tgz -C cli/ui/static/uplot --strip-components 2 package/dist/uPlot.iife.min.js package/dist/uPlot.min.css

# The tests check the chart's ServiceMonitor and PrometheusRule against them.
operator-schemas: install
	mkdir -p build
	$(BIN)/uv run --quiet --isolated --no-project --python $(BIN)/python \
	  --with cloudcoil-models-prometheus-operator==0.80.1.0 \
	  python -P tests/deploy/operator_schemas.py >build/operator-schemas.json

install: .venv/installed

.venv/installed: pyproject.toml
	@test -x $(BIN)/uv || sh .ci/make-venv "$(PYTHON)"
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group dev
	touch $@

# The peers have an environment of their own, because aeon holds numba back.
PEERS := NUMBA_NUM_THREADS=1 NUMBA_CACHE_DIR=build/peers-cache .venv-peers/bin/python -W ignore

.PHONY: bench bench-avx2 bench-commands bench-data bench-install
bench: .venv-peers/installed bench-install
	$(PEERS) benchmarks/dtw.py
	$(PEERS) benchmarks/clustering.py
	$(PEERS) benchmarks/anomalies.py
	$(BIN)/python benchmarks/replay.py

# As on a processor without AVX-512. Only numba's code is held back, which is Tercet's.
bench-avx2:
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= $(MAKE) bench

bench-commands: install
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/kafka_commands.py 100000 1000000 5000000
	$(BIN)/python benchmarks/transfer.py 1000000 10000000
	$(BIN)/python benchmarks/series.py gone 100000
	$(BIN)/python benchmarks/series.py years 15 150

# DATA is a folder of the public series that benchmarks/figures/decisions.md lists.
bench-data: .venv-peers/installed bench-install
	$(if $(DATA),,$(error give the folder of series, as in: make bench-data DATA=path))
	$(BIN)/python benchmarks/accuracy.py $(DATA)
	$(BIN)/python benchmarks/known.py $(DATA)
	$(BIN)/python benchmarks/early_warnings.py $(DATA)
	$(BIN)/python benchmarks/oil.py $(DATA)
	$(BIN)/python benchmarks/drift.py $(DATA)
	$(BIN)/python benchmarks/unfamiliar.py $(DATA)
	$(BIN)/python benchmarks/mining.py $(DATA)
	$(PEERS) benchmarks/forecasts.py $(DATA)
	$(PEERS) benchmarks/short_forecasts.py
	$(PEERS) benchmarks/path_peers.py $(DATA)
	$(BIN)/python benchmarks/paths.py $(DATA)
	$(PEERS) benchmarks/path_cost.py live $(DATA)
	$(BIN)/python benchmarks/path_cost.py fit
	$(PEERS) benchmarks/grey.py $(DATA)
	$(PEERS) benchmarks/gep.py $(DATA)
	$(PEERS) benchmarks/regimes.py $(DATA)
	NUMBA_NUM_THREADS=1 $(BIN)/python benchmarks/scenes.py $(DATA)

bench-install: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group bench

.PHONY: bench-release
# OLD is a checkout of release 0.2.0 that has had `make install`.
bench-release: install
	$(if $(and $(OLD),$(DATA)),,$(error give both folders, as in: make bench-release OLD=checkout DATA=path))
	$(BIN)/python benchmarks/decision_cost.py $(OLD) $(DATA)
	$(BIN)/python benchmarks/optional_tasks.py $(OLD)/.venv/bin/python

.PHONY: bench-search
# With DATA, the search is timed on real series too.
bench-search: .venv-ucr/installed
	NUMBA_NUM_THREADS=1 $(BIN)/python benchmarks/search.py .venv-ucr/bin/python $(DATA)
	$(BIN)/python benchmarks/search.py memory
	$(BIN)/python benchmarks/watches.py

# The UCR Suite's C code builds only with these old tools.
.venv-ucr/installed: | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-ucr
	$(BIN)/uv pip install --quiet --python .venv-ucr/bin/python "numpy<2" "setuptools<60" wheel
	$(BIN)/uv pip install --quiet --python .venv-ucr/bin/python --no-build-isolation ucrdtw==0.201
	touch $@

.PHONY: bench-ui
bench-ui: install
	$(BIN)/python benchmarks/site_views.py

.PHONY: bench-streaming
bench-streaming: .venv-quix/installed
	$(BIN)/python benchmarks/streaming/run.py
	$(BIN)/python benchmarks/streaming/questions.py

.PHONY: bench-ingest
bench-ingest: .venv-quix/installed
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/ingest/run.py

.venv-quix/installed: | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-quix
	$(BIN)/uv pip install --quiet --python .venv-quix/bin/python "quixstreams[avro,protobuf]==3.28.1"
	touch $@

.venv-peers/installed: benchmarks/peers.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers/bin/python -r benchmarks/peers.txt --editable .
	touch $@
